#include "draft.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common.h"

/* Ends the program with errno's message unless the step succeeded. */
static void require(const char *path, bool succeeded)
{
    if (!succeeded)
        die("cannot write %s: %s", path, strerror(errno));
}

/* ---- Where a path leads ---- */

typedef struct resolved_path {
    char folder[PATH_MAX]; /* ends with a slash */
    char file[PATH_MAX];   /* the whole path, with the folder */
} resolved_path;

static const char *name_in_folder(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Follows symbolic links, of which the last may name a file that does not exist yet. */
static resolved_path resolve(const char *path)
{
    enum { MAX_LINKS = 40 };
    resolved_path p;
    char link[PATH_MAX];
    int length = snprintf(p.file, PATH_MAX, "%s", path);
    for (int links = 0;; links++) {
        errno = length == 0 ? ENOENT : length >= PATH_MAX ? ENAMETOOLONG : ELOOP;
        require(path, length > 0 && length < PATH_MAX && links <= MAX_LINKS);
        const int folder = (int)(name_in_folder(p.file) - p.file);
        snprintf(p.folder, PATH_MAX, "%.*s", folder ? folder : 2, folder ? p.file : "./");
        const int bytes = (int)readlink(p.file, link, sizeof link);
        if (bytes <= 0)
            return p;
        length = snprintf(p.file, PATH_MAX, "%s%.*s", *link == '/' ? "" : p.folder, bytes, link);
    }
}

static bool same_inode(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool same_existing_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && same_inode(&first, &second);
}

bool same_file(const char *a, const char *b)
{
    if (access(a, F_OK) == 0 || access(b, F_OK) == 0)
        return same_existing_file(a, b);
    const resolved_path first = resolve(a), second = resolve(b);
    return same_existing_file(first.folder, second.folder) &&
           strcmp(name_in_folder(first.file), name_in_folder(second.file)) == 0;
}

/* The descriptor of the standard stream that writes to `path`, as for /dev/stdout; or -1. */
static int stream_at(const char *path)
{
    struct stat file, stream;
    for (int number = STDOUT_FILENO; number <= STDERR_FILENO; number++)
        if (stat(path, &file) == 0 && fstat(number, &stream) == 0 && same_inode(&file, &stream))
            return number;
    return -1;
}

/* A link in /dev/fd may lead to a file that has no name to replace. */
bool is_replaced_whole(const char *path)
{
    struct stat about;
    return stat(path, &about) != 0 || (S_ISREG(about.st_mode) && about.st_nlink > 0 && stream_at(path) < 0);
}

void check_output(const char *path)
{
    struct stat about;
    const bool exists = stat(path, &about) == 0;
    require(path, exists || errno == ENOENT);
    errno = EISDIR;
    require(path, !exists || !S_ISDIR(about.st_mode));
    require(path, !exists || stream_at(path) >= 0 || access(path, W_OK) == 0);
    if (!is_replaced_whole(path))
        return;
    const resolved_path p = resolve(path);
    if (access(p.folder, W_OK | X_OK) != 0)
        die("cannot write %s: its folder %s: %s", path, p.folder, strerror(errno));
}

/* ---- The draft ---- */

static char draft_path[PATH_MAX]; /* "" unless a draft is open */
static resolved_path destination;

static void remove_draft(void)
{
    if (draft_path[0])
        unlink(draft_path);
}

static void remove_draft_and_stop(int number)
{
    remove_draft();
    signal(number, SIG_DFL);
    raise(number);
}

static void remove_draft_on_exit(void)
{
    static bool is_prepared;
    if (is_prepared)
        return;
    is_prepared = true;
    const int fatal_signals[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGPIPE, SIGBUS, SIGXCPU};
    for (size_t i = 0; i < sizeof fatal_signals / sizeof *fatal_signals; i++)
        if (signal(fatal_signals[i], remove_draft_and_stop) == SIG_IGN)
            signal(fatal_signals[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* the write then fails, with a message */
    atexit(remove_draft);
}

static int create_draft(const char *path, mode_t mode)
{
    /* If the program started without a standard stream, the draft must not take that stream's descriptor. */
    for (int stream = 0; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            require(path, open("/dev/null", O_RDWR) == stream);

    /* mkstemp() would hide the mode that the umask, or the folder's default ACL, gives a new file. */
    for (int attempt = 0;; attempt++) {
        char name[PATH_MAX];
        errno = ENAMETOOLONG;
        require(path,
                snprintf(name, PATH_MAX, "%s.draft-%d-%d", destination.folder, getpid(), attempt) < PATH_MAX);
        const int file = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        require(path, file >= 0 || errno == EEXIST);
        if (file >= 0) {
            memcpy(draft_path, name, PATH_MAX);
            return file;
        }
    }
}

/* Only root may give a file away. If the old group or ACL cannot be kept, the group's bits would open the
 * file to other people than before, and are dropped. */
static void copy_permissions(const char *path, const struct stat *old, int file)
{
    static const char acl_name[] = "system.posix_acl_access";
    static char acl[XATTR_SIZE_MAX];
    const bool keeps_group =
        fchown(file, old->st_uid, old->st_gid) == 0 || fchown(file, (uid_t)-1, old->st_gid) == 0;
    const ssize_t acl_bytes = getxattr(path, acl_name, acl, sizeof acl);
    (void)fremovexattr(file, acl_name); /* the draft may have inherited the folder's default ACL */
    const bool keeps_readers =
        keeps_group && (acl_bytes <= 0 || fsetxattr(file, acl_name, acl, (size_t)acl_bytes, 0) == 0);
    (void)fchmod(file, old->st_mode & (keeps_readers ? 0777 : 0707)); /* some file systems have no modes */
}

static int open_in_place(const char *path)
{
    const int stream = stream_at(path);
    fflush(stdout);
    return stream >= 0 ? dup(stream) : open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
}

static int open_replacement(const char *path)
{
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    destination = resolve(path);
    const int file = create_draft(path, exists ? 0600 : 0666);
    if (exists)
        copy_permissions(path, &old, file);
    return file;
}

FILE *draft_open(const char *path)
{
    check_output(path);
    remove_draft_on_exit();
    const int file = is_replaced_whole(path) ? open_replacement(path) : open_in_place(path);
    require(path, file >= 0);
    return allocated(fdopen(file, "w"));
}

void draft_finish(FILE *draft, const char *path)
{
    require(path, fflush(draft) == 0 && !ferror(draft) && (!draft_path[0] || fsync(fileno(draft)) == 0));
    require(path, fclose(draft) == 0 && (!draft_path[0] || rename(draft_path, destination.file) == 0));
    draft_path[0] = '\0';
}
