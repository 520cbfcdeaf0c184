/* What the emulator tells the outside. Code addresses are those of the file, as it is linked with -no-pie. */
#ifndef KERN_EMULATOR_REPORT_H
#define KERN_EMULATOR_REPORT_H

namespace emulator
{

/* Describes a fault in the code under test, with the source lines that led to it, and aborts. */
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char *format, ...);

/* Appends the kernel's address, as nm prints it, to the file that KERN_EMULATOR_LAUNCH_LOG names, if any. */
void log_launch(const void *kernel);

} // namespace emulator

#endif
