/* Runs the example as a user would, on small files made here. It needs KERN_EXAMPLES, which tests/run sets.
 */
#include <dirent.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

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
static int run(const char *prelude, const char *output, file *log)
{
    char command[1024];
    snprintf(command, sizeof command, "%s $RUNNER \"$KERN_EXAMPLES/quantize_model\" %s/in %s/%s 2>&1",
             prelude, folder, folder, output);
    FILE *printed = popen(command, "r");
    ck_assert_ptr_nonnull(printed);
    *log = (file){0};
    log->length = fread(log->bytes, 1, sizeof log->bytes - 1, printed);
    int status = pclose(printed);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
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
    const float data[] = {1, INFINITY};
    file input = model_file(inconsistent[_i].header, 0, data, sizeof data);
    assert_refused(&input, inconsistent[_i].words);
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
    write_file("out", "earlier", 7);
    ck_assert(run("", "in", &log) == 1 && strstr(log.bytes, "is the input too"));
    ck_assert(run("", ".", &log) == 1 && strstr(log.bytes, "not a regular file"));
    ck_assert(run("", "missing/out", &log) == 1 && strstr(log.bytes, "cannot write"));
    ck_assert(run("ulimit -f 0;", "out", &log) == 1 && strstr(log.bytes, "cannot write"));
    file output = read_file(in_folder("out"));
    ck_assert_str_eq(output.bytes, "earlier");
    ck_assert_int_eq(read_file(in_folder("in")).length, input.length);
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

void add_quantize_model_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, make_folder, remove_folder);
    tcase_add_loop_test(tests, writes_format_version_1, 0, 4);
    tcase_add_loop_test(tests, packs_tables, 0, 3);
    tcase_add_test(tests, packs_only_the_named_tables);
    tcase_add_test(tests, refuses_bad_options);
    tcase_add_test(tests, refuses_truncated_files);
    tcase_add_loop_test(tests, refuses_inconsistent_files, 0, COUNT(inconsistent));
    tcase_add_test(tests, works_without_standard_output);
    tcase_add_test(tests, refuses_other_kinds_of_file);
    tcase_add_test(tests, a_failure_leaves_existing_files_alone);
}
