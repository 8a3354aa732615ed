/*
 * Errors of libshunt. A function that fails returns a negative errno value, and leaves what its
 * arguments point to as it was. Warnings go to stderr.
 *
 * -EFAULT          a pointer is null, where its function does not allow that
 * -EINVAL          a bad argument, or a refusal with no number of its own; the text has a remedy
 * -ENOTRECOVERABLE a bug in the library; close what the call was given
 */
#ifndef SHUNT_ERROR_H
#define SHUNT_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

/* The text of this thread's last failure. Never null, and good until its next failure. */
const char *shunt_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
