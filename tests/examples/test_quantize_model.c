/* Runs the example as a user would, on small files made here. It needs KERN_EXAMPLES, which tests/run sets.
 */
#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/support/support.h"

typedef struct file {
    char bytes[4096];
    size_t length;
} file;

static char folder[] = "/tmp/kern-test-XXXXXX";

static const char *in_folder(const char *name)
{
    static char path[64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static file read_file(const char *path)
{
    file f = {0};
    FILE *stream = fopen(path, "rb");
    ck_assert_msg(stream, "cannot read %s", path);
    f.length = fread(f.bytes, 1, sizeof f.bytes - 1, stream);
    fclose(stream);
    return f;
}

static void write_file(const char *name, const void *bytes, size_t length)
{
    FILE *stream = fopen(in_folder(name), "wb");
    ck_assert(stream && fwrite(bytes, 1, length, stream) == length && fclose(stream) == 0);
}

/* Headers here are written with ' for ". */
static file model_file(const char *header, size_t padding, const void *data, size_t bytes)
{
    file f = {0};
    uint64_t length = strlen(header) + padding;
    memcpy(f.bytes, &length, 8);
    memset(f.bytes + 8, ' ', length);
    for (size_t i = 0; header[i]; i++)
        f.bytes[8 + i] = (char)(header[i] == '\'' ? '"' : header[i]);
    memcpy(f.bytes + 8 + length, data, bytes);
    f.length = 8 + length + bytes;
    return f;
}

/* Returns the exit status, and leaves what was printed in `log`. */
static int run_on(const char *input, const char *prelude, const char *output, file *log)
{
    char command[1024];
    snprintf(command, sizeof command, "%s $RUNNER \"$KERN_EXAMPLES/quantize_model\" %s/%s %s/%s 2>&1",
             prelude, folder, input, folder, output);
    FILE *printed = popen(command, "r");
    ck_assert_ptr_nonnull(printed);
    *log = (file){0};
    log->length = fread(log->bytes, 1, sizeof log->bytes - 1, printed);
    int status = pclose(printed);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static int run(const char *prelude, const char *output, file *log)
{
    return run_on("in", prelude, output, log);
}

/* Empties the folder, and returns how many files it held. */
static int clear_folder(void)
{
    DIR *listing = opendir(folder);
    ck_assert_ptr_nonnull(listing);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += unlinkat(dirfd(listing), entry->d_name, 0) == 0;
    closedir(listing);
    return count;
}

static void assert_refused(const file *input, const char *words)
{
    file log;
    write_file("in", input->bytes, input->length);
    ck_assert_int_eq(run("", "out", &log), 1);
    ck_assert_msg(strstr(log.bytes, words), "'%s' lacks '%s'", log.bytes, words);
    ck_assert_int_eq(clear_folder(), 1);
}

static void assert_file_is(const char *name, const file *expected)
{
    const file found = read_file(in_folder(name));
    ck_assert_msg(found.length == expected->length && memcmp(found.bytes, expected->bytes, found.length) == 0,
                  "%s differs", name);
}

static file sample_model(size_t padding)
{
    const struct __attribute__((packed)) {
        uint8_t flag;
        float weight[2][3];
        uint16_t half[2], brain[2];
        float bias[1];
    } data = {1, {{127.5F, -3.5F, 2.5F}, {0, 0, 0}}, {0x5bf8, 0xc400}, {0xc37f, 0x4100}, {0.25F}};
    return model_file("{'bias':{'dtype':'F32','shape':[1],'data_offsets':[33,37]},"
                      "'flag':{'dtype':'BOOL','shape':[],'data_offsets':[0,1]},"
                      "'__metadata__':{'note':'a \\'quoted\\' <b>\\n'},"
                      "'weight':{'dtype':'F32','shape':[2,3],'data_offsets':[1,25]},"
                      "'h\\u00e4lf':{'dtype':'F16','shape':[1,2],'data_offsets':[25,29]},"
                      "'empty':{'dtype':'F32','shape':[0,5],'data_offsets':[29,29]},"
                      "'brain':{'dtype':'BF16','shape':[1,2],'data_offsets':[29,33]}}",
                      padding, &data, sizeof data);
}

/* The padding moves every tensor to another alignment. */
START_TEST(writes_format_version_1)
{
    file input = sample_model((size_t)_i), log;
    write_file("in", input.bytes, input.length);
    ck_assert_msg(run("", "out", &log) == 0, "%s", log.bytes);
    ck_assert_msg(strstr(log.bytes, "5.00e-01") && strstr(log.bytes, "Quantized 3 matrices"), "%s",
                  log.bytes);

    /* The rows' largest magnitudes are 127.5, 0, 255 and 255. */
    const struct __attribute__((packed)) {
        float scales[4], bias;
        int8_t flag, codes[10];
    } data = {{1, 0x1p-23F, 2, 2}, 0.25F, 1, {127, -4, 2, 0, 0, 0, 127, -2, -128, 4}};
    file output = read_file(in_folder("out")), fixture = read_file("tests/fixtures/quantized-v1.safetensors");
    ck_assert_uint_gt(output.length, sizeof data);
    assert_same_array(KERN_U8, output.bytes + output.length - sizeof data, &data, sizeof data, "tensors");
    ck_assert(output.length == fixture.length && memcmp(output.bytes, fixture.bytes, fixture.length) == 0);
    ck_assert_int_eq(clear_folder(), 2);
    assert_refused(&fixture, "already quantized");
}
END_TEST

START_TEST(packs_tables)
{
    static const struct {
        const char *arguments, *words;
        kern_row_format format;
    } cases[] = {{"out --bits 8", "\"kern.format.weight\":\"q8\"", KERN_ROW_Q8},
                 {"out --bits=4", "\"kern.dim.weight\":\"3\"", KERN_ROW_Q4},
                 {"out --bits 2", "\"weight\":{\"dtype\":\"U8\",\"shape\":[2,5]", KERN_ROW_Q2}};
    const float values[][3] = {{127.5F, -3.5F, 2.5F}, {0, 0, 0}, {255, -4}, {-255, 8}};
    unsigned char rows[64], *end = rows;
    for (int i = 0; i < COUNT(values); i++) {
        ref_pack_row(cases[_i].format, values[i], i < 2 ? 3 : 2, end);
        end += ref_row_bytes(cases[_i].format, i < 2 ? 3 : 2);
    }
    file input = sample_model(1), log;
    write_file("in", input.bytes, input.length);
    ck_assert_msg(run("", cases[_i].arguments, &log) == 0, "%s", log.bytes);
    file output = read_file(in_folder("out"));
    ck_assert_msg(strstr(output.bytes + 8, cases[_i].words), "%s", output.bytes + 8);
    assert_same_array(KERN_U8, output.bytes + output.length - (end - rows), rows, end - rows, "rows");
    ck_assert_int_eq(clear_folder(), 2);
}
END_TEST

START_TEST(packs_only_the_named_tables)
{
    file input = sample_model(0), log;
    write_file("in", input.bytes, input.length);
    ck_assert_msg(run("", "out --bits 2 --search --tables 'w*' --tables brain", &log) == 0, "%s", log.bytes);
    file output = read_file(in_folder("out")), fixture = read_file("tests/fixtures/tables-v1.safetensors");
    ck_assert(output.length == fixture.length && memcmp(output.bytes, fixture.bytes, fixture.length) == 0);
    ck_assert(strstr(log.bytes, "int8") && strstr(log.bytes, "q2"));
    ck_assert_int_eq(clear_folder(), 2);
}
END_TEST

START_TEST(refuses_bad_options)
{
    const float data[] = {0, 1, -1e5F, 0};
    file input =
             model_file("{'a':{'dtype':'F32','shape':[2,2],'data_offsets':[0,16]}}", 0, data, sizeof data),
         log;
    write_file("in", input.bytes, input.length);
    ck_assert(run("", "out --bits 42", &log) == 2 && strstr(log.bytes, "--bits must be 8, 4 or 2"));
    ck_assert(run("", "out --bits 8 --search", &log) == 2 && strstr(log.bytes, "--search needs"));
    ck_assert(run("", "out --tables a", &log) == 2 && strstr(log.bytes, "--tables needs"));
    ck_assert(run("", "out more", &log) == 2 && strstr(log.bytes, "Usage"));
    ck_assert(run("", "out --bits 8 --tables b", &log) == 1 && strstr(log.bytes, "matches --tables 'b'"));
    ck_assert(run("", "out --bits 4", &log) == 1 && strstr(log.bytes, "cannot quantize 'a': row 1 "));
    ck_assert_int_eq(clear_folder(), 1);
}
END_TEST

START_TEST(refuses_truncated_files)
{
    const file whole = sample_model(0);
    const size_t lengths[] = {0, 7, 8, 100, whole.length - 37, whole.length - 20, whole.length - 1};
    for (int i = 0; i < COUNT(lengths); i++) {
        file cut = whole;
        cut.length = lengths[i];
        assert_refused(&cut, cut.length < 8 ? "too short" : "is truncated");
    }
}
END_TEST

#define TENSOR(name, dtype, shape, offsets)                                                                  \
    "'" name "':{'dtype':'" dtype "','shape':" shape ",'data_offsets':" offsets "}"

static const struct {
    const char *header, *words;
} inconsistent[] = {
    {"{'a':", "cannot parse the header"},
    {"[]", "not a JSON object"},
    {"{'a':3}", "'a' needs a dtype"},
    {"{}", "8 bytes after"},
    {"{'__metadata__':[]}", "not an object"},
    {"{'__metadata__':{'k':1}}", "'k' is not a string"},
    {"{" TENSOR("a", "F33", "[2]", "[0,8]") "}", "unknown dtype"},
    {"{" TENSOR("a", "F32", "2", "[0,8]") "}", "not an array"},
    {"{" TENSOR("a", "F32", "[-2,-1]", "[0,8]") "}", "impossible length"},
    {"{" TENSOR("a", "F32", "[2.0]", "[0,8]") "}", "impossible length"},
    {"{" TENSOR("a", "F32", "[4294967296,4294967296]", "[0,0]") "}", "impossible length"},
    {"{" TENSOR("a", "F32", "[3]", "[0,8]") "}", "need 12 bytes"},
    {"{" TENSOR("a", "F32", "[2]", "[-8,0]") "}", "data_offsets are [-8, 0]"},
    {"{" TENSOR("a", "F32", "[2]", "[0,8,9]") "}", "two data_offsets"},
    {"{" TENSOR("a", "F32", "[1]", "[4,8]") "}", "starts at byte 4"},
    {"{" TENSOR("a", "F32", "[2]", "[0,8]") "," TENSOR("b", "F32", "[1]", "[4,8]") "}",
     "'b' starts at byte 4"},
    {"{" TENSOR("a", "F32", "[1]", "[0,4]") "," TENSOR("a", "F32", "[1]", "[4,8]") "}", "duplicate"},
    {"{" TENSOR("a", "F32", "[1,1]", "[0,4]") "," TENSOR("a.scale", "F32", "[1]", "[4,8]") "}",
     "two tensors named 'a.scale'"},
    {"{" TENSOR("a", "F32", "[2,1]", "[0,8]") "}",
     "cannot quantize 'a': src[1], in channel 1, must be finite"},
};

START_TEST(refuses_inconsistent_files)
{
    const float data[] = {1, NAN};
    file input = model_file(inconsistent[_i].header, 0, data, sizeof data);
    assert_refused(&input, inconsistent[_i].words);
}
END_TEST

/* Each model has codes, then a matrix of two values that must be copied, then a weight to quantize. */
static const struct {
    const char *codes, *code_type, *name;
    float values[2];
} exempt[] = {
    {"a.weight", "I8", "a.weight_scale", {1e-5F, 4e-3F}},
    {"a.weight", "F8_E4M3", "a.weight_scale_inv", {1e-5F, 4e-3F}},
    {"a.qweight", "I32", "a.scales", {1e-5F, 4e-3F}},
    {"a.weight", "U32", "a.biases", {1e-5F, 4e-3F}},
    {"a.W_q", "U8", "a.zero", {1e-5F, 4e-3F}},
    {"a", "I8", "a.steps", {1e-5F, 4e-3F}},
    {"codes", "U8", "minima", {1e-5F, 4e-3F}},
    {"b.ids", "I32", "a.input_scale", {1e-5F, 4e-3F}},
    {"b.ids", "I32", "mask", {0, -INFINITY}},
    {"b.ids", "I32", "mask", {INFINITY, 1}},
    {"b.ids", "I32", "mask", {0.5F, -3.4028235e38F}},
    {"b.ids", "I32", "mask", {0, -1e9F}},
    {"b.ids", "I32", "a.weight", {1e-8F, -4e-8F}},
};

START_TEST(copies_scales_and_masks)
{
    const int i = _i / 2;
    const float data[] = {0, exempt[i].values[0], exempt[i].values[1], 1, 2};
    char header[512], copied[128];
    snprintf(header, sizeof header,
             "{" TENSOR("%s", "%s", "[1,%d]", "[0,4]") "," TENSOR("%s", "F32", "[1,2]", "[4,12]") "," TENSOR(
                 "b.weight", "F32", "[1,2]", "[12,20]") "}",
             exempt[i].codes, exempt[i].code_type, strstr(exempt[i].code_type, "32") ? 1 : 4, exempt[i].name);
    file input = model_file(header, 0, data, sizeof data), log;
    write_file("in", input.bytes, input.length);
    ck_assert_msg(run("", _i % 2 ? "out --bits 4" : "out", &log) == 0, "%s", log.bytes);
    ck_assert_msg(strstr(log.bytes, "Copying '") && strstr(log.bytes, "Quantized 1 matrices"), "%s",
                  log.bytes);
    const file output = read_file(in_folder("out"));
    snprintf(copied, sizeof copied, "\"%s\":{\"dtype\":\"F32\",\"shape\":[1,2]", exempt[i].name);
    ck_assert_msg(strstr(output.bytes + 8, copied), "%s", output.bytes + 8);
    ck_assert(memmem(output.bytes, output.length, exempt[i].values, sizeof exempt[i].values));
    ck_assert_int_eq(clear_folder(), 2);
}
END_TEST

START_TEST(copies_a_mask_of_the_lowest_f16)
{
    const uint16_t data[] = {0, 0xfbff};
    file input = model_file("{" TENSOR("a", "F16", "[1,2]", "[0,4]") "}", 0, data, sizeof data), log;
    write_file("in", input.bytes, input.length);
    ck_assert_msg(run("", "out", &log) == 0 && strstr(log.bytes, "Quantized 0 matrices"), "%s", log.bytes);
    ck_assert_int_eq(clear_folder(), 2);
}
END_TEST

static int run_on_index(const char *text, const char *output, file *log)
{
    const file index = model_file(text, 0, "", 0);
    write_file("index.json", index.bytes + 8, index.length - 8);
    return run_on("index.json", "", output, log);
}

/* The codes and their zero points lie in different shards. */
START_TEST(a_sharded_model_gives_what_one_file_does)
{
#define METADATA "'__metadata__':{'format':'pt'},"
#define FIRST TENSOR("a", "F32", "[1,2]", "[0,8]") "," TENSOR("q.codes", "I32", "[1,1]", "[8,12]")
#define SECOND(zero, b) TENSOR("q.zero", "F32", "[1,1]", zero) "," TENSOR("b", "F32", "[2,1]", b)
    static const char index[] =
        "{'metadata':{'total_size':24},'weight_map':{'b':'2','a':'1','q.codes':'1','q.zero':'2'}}";
    const float data[] = {1, -2, 0, 0.5F, 3, 4};
    const file whole = model_file("{" METADATA FIRST "," SECOND("[12,16]", "[16,24]") "}", 0, data, 24),
               first = model_file("{" METADATA FIRST "}", 0, data, 12),
               second = model_file("{" METADATA SECOND("[0,4]", "[4,12]") "}", 0, data + 3, 12),
               other = model_file("{'__metadata__':{'format':'np'}," SECOND("[0,4]", "[4,12]") "}", 0,
                                  data + 3, 12);
    file log;
    write_file("in", whole.bytes, whole.length);
    write_file("1", first.bytes, first.length);
    write_file("2", second.bytes, second.length);
    write_file("3", other.bytes, other.length);
    ck_assert_int_eq(run("", "expected", &log), 0);
    const file expected = read_file(in_folder("expected"));
    ck_assert_msg(run_on_index(index, "out", &log) == 0 && strstr(log.bytes, "Quantized 2"), "%s", log.bytes);
    assert_file_is("out", &expected);

    ck_assert(run_on_index(index, "2", &log) == 1 && strstr(log.bytes, "is not an earlier output"));
    ck_assert(run_on_index(index, "new.index.json", &log) == 2 && strstr(log.bytes, "one safetensors file"));
    static const char *const bad[][2] = {{"{'weight_map':", "line 1: it is not plain JSON"},
                                         {"{'architectures':[]}", "no weight_map"},
                                         {"{'weight_map':{'a':1}}", "the file of 'a' is not a string"},
                                         {"{'weight_map':{'a':'1','b':'4'}}", "/4: No such file"},
                                         {"{'weight_map':{'a':'2'}}", "2 lacks the tensor 'a'"},
                                         {"{'weight_map':{'a':'1','b':'3'}}", "on the metadata 'format'"},
                                         {"{'weight_map':{'a':'1','b':'in'}}", "two tensors named 'a'"}};
    for (int i = 0; i < COUNT(bad); i++)
        ck_assert_msg(run_on_index(bad[i][0], "out", &log) == 1 && strstr(log.bytes, bad[i][1]), "%s",
                      log.bytes);
    assert_file_is("2", &second);
    assert_file_is("out", &expected);
    ck_assert_int_eq(clear_folder(), 7);
}
END_TEST

START_TEST(refuses_other_kinds_of_file)
{
    assert_refused(&(file){"version https://git-lfs", 23}, "Git LFS pointer");
    assert_refused(&(file){"PK\3\4 a zip archive", 18}, "not a safetensors file");
}
END_TEST

START_TEST(a_failure_leaves_existing_files_alone)
{
    file input = sample_model(0), log;
    write_file("in", input.bytes, input.length);
    const file earlier = read_file("tests/fixtures/tables-v1.safetensors");
    write_file("out", earlier.bytes, earlier.length);
    write_file("weights", input.bytes, input.length);
    ck_assert(run("", "weights", &log) == 1 && strstr(log.bytes, "is not an earlier output"));
    assert_file_is("weights", &input);
    ck_assert(run("", "in", &log) == 1 && strstr(log.bytes, "is the input too"));
    ck_assert(run("", ".", &log) == 1 && strstr(log.bytes, "not a regular file"));
    ck_assert(run("", "missing/out", &log) == 1 && strstr(log.bytes, "cannot write"));
    ck_assert(run("ulimit -f 0;", "out", &log) == 1 && strstr(log.bytes, "cannot write"));
    assert_file_is("out", &earlier);
    assert_file_is("in", &input);
    ck_assert_int_eq(clear_folder(), 3);
}
END_TEST

/* With an ACL, the group's bits of the mode are a limit for all its entries, and not the group's rights. */
START_TEST(a_new_output_keeps_the_permissions_of_the_old)
{
    static const char name[] = "system.posix_acl_access";
    enum { OWNER = 1, USER = 2, GROUP = 4, MASK = 16, OTHERS = 32 };
    const struct {
        uint32_t version;
        struct {
            uint16_t tag, rights;
            int32_t id;
        } entries[5];
    } acl = {2,
             {{OWNER, 6, -1}, {USER, 4, (int32_t)getuid()}, {GROUP, 0, -1}, {MASK, 4, -1}, {OTHERS, 0, -1}}};
    file input = sample_model(0), log, earlier = read_file("tests/fixtures/tables-v1.safetensors");
    write_file("in", input.bytes, input.length);
    write_file("out", earlier.bytes, earlier.length);
    ck_assert_int_eq(chmod(in_folder("out"), 0640), 0);
    const bool has_acl =
        setxattr(in_folder("out"), name, &acl, sizeof acl, 0) == 0; /* if the file system can */
    ck_assert_msg(run("", "out", &log) == 0, "%s", log.bytes);

    struct stat about;
    char kept[sizeof acl];
    ck_assert(stat(in_folder("out"), &about) == 0 && (about.st_mode & 0777) == 0640);
    ck_assert(!has_acl || (getxattr(in_folder("out"), name, kept, sizeof kept) == sizeof acl &&
                           memcmp(kept, &acl, sizeof acl) == 0));
    const file expected = read_file("tests/fixtures/quantized-v1.safetensors");
    assert_file_is("out", &expected);
    ck_assert_int_eq(clear_folder(), 2);
}
END_TEST

START_TEST(works_without_standard_output)
{
    file input = sample_model(0), log;
    write_file("in", input.bytes, input.length);
    ck_assert_int_eq(run("", "out >&- #", &log), 0); /* the # drops run()'s own redirection */
    file output = read_file(in_folder("out")), fixture = read_file("tests/fixtures/quantized-v1.safetensors");
    ck_assert(output.length == fixture.length && memcmp(output.bytes, fixture.bytes, fixture.length) == 0);
    ck_assert_int_eq(clear_folder(), 2);
}
END_TEST

static void make_folder(void) { ck_assert_ptr_nonnull(mkdtemp(folder)); }
static void remove_folder(void) { ck_assert_int_eq(rmdir(folder), 0); }

SUITE(quantize_model, RUN_ONCE)
{
    tcase_add_checked_fixture(tests, make_folder, remove_folder);
    tcase_add_loop_test(tests, writes_format_version_1, 0, 4);
    tcase_add_loop_test(tests, packs_tables, 0, 3);
    tcase_add_test(tests, packs_only_the_named_tables);
    tcase_add_test(tests, refuses_bad_options);
    tcase_add_test(tests, refuses_truncated_files);
    tcase_add_loop_test(tests, refuses_inconsistent_files, 0, COUNT(inconsistent));
    tcase_add_loop_test(tests, copies_scales_and_masks, 0, 2 * COUNT(exempt));
    tcase_add_test(tests, copies_a_mask_of_the_lowest_f16);
    tcase_add_test(tests, a_sharded_model_gives_what_one_file_does);
    tcase_add_test(tests, a_new_output_keeps_the_permissions_of_the_old);
    tcase_add_test(tests, works_without_standard_output);
    tcase_add_test(tests, refuses_other_kinds_of_file);
    tcase_add_test(tests, a_failure_leaves_existing_files_alone);
}
