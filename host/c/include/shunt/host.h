/*
 * Accelerates the caller's network namespace, as `shunt run` does. Link with -lshunt, and run as
 * root. An engine belongs to the thread that started it.
 *
 * Functions return 0, or a negative errno value as <shunt/error.h> describes. Free each JSON text
 * with free(); it is what the command prints with --json.
 */
#ifndef SHUNT_HOST_H
#define SHUNT_HOST_H

#include <stdint.h>

#include <shunt/error.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_engine;

/* Packets since the start, over all interfaces. */
struct shunt_metrics {
	uint64_t fast;
	/* Among the fast ones. */
	uint64_t dropped;
	uint64_t slow;
	uint64_t bytes;
	/* An estimate. */
	uint64_t flows;
};

/* The kernel's links: `links[]` with `name`, `ifindex`, `kind`, `mtu`, `up` and `master`. */
int shunt_read_configuration(char **json);

/*
 * What shunt_start() would do; it changes nothing. `options` is null, or a JSON object with any of
 * `interfaces`, `hook`, `offload` and `offload_drops`, as in the settings file.
 */
int shunt_plan(const char *options, char **json);

/* Returns once packets are accelerated. -EBUSY if a daemon or another engine runs here. */
int shunt_start(const char *options, struct shunt_engine **engine);

/*
 * Follows the kernel's configuration for so long. Acceleration stops by itself 2 s after the last
 * call, and after a failure, until a later call succeeds.
 */
int shunt_run_for(struct shunt_engine *engine, uint32_t milliseconds);

/* Returns once the fast path reflects every change made so far. */
int shunt_sync(struct shunt_engine *engine);

int shunt_read_metrics(struct shunt_engine *engine, struct shunt_metrics *metrics);
int shunt_status(struct shunt_engine *engine, char **json);

/*
 * `file` is P4, C, an object or the name of a shipped stage. `position` is "start", "middle" or
 * "end". It replaces a stage of the same name.
 */
int shunt_add_stage(struct shunt_engine *engine, const char *file, const char *position);

/* Both free the engine. The first detaches everything; the second leaves it to a successor. */
int shunt_stop(struct shunt_engine *engine);
int shunt_leave(struct shunt_engine *engine);

#ifdef __cplusplus
}
#endif

#endif
