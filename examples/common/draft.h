/* Saving a file so that its name holds either what it held before, or all of the new contents. Any failure
 * prints a message and ends the program. */
#ifndef EXAMPLES_DRAFT_H
#define EXAMPLES_DRAFT_H

#include <stdbool.h>
#include <stdio.h>

/* Ends the program if the file could not be saved, so that a bad path wastes no work. Creates no file. */
void check_output(const char *path);

/* Whether saving to `path` replaces a file. A pipe, a device or the program's own standard output is written
 * in place instead. */
bool is_replaced_whole(const char *path);

/* Whether both paths lead to one file, which need not exist yet. */
bool same_file(const char *a, const char *b);

/* Starts the new contents, in a hidden file that is removed if the program fails or is told to stop. If
 * `path` is a symbolic link, the link stays and its target is replaced. A file that is replaced keeps its
 * owner and permissions. One draft may be open at a time. */
FILE *draft_open(const char *path);

/* Closes the draft and renames it to `path`. Ends the program instead if any write to the draft failed. */
void draft_finish(FILE *draft, const char *path);

#endif
