/*
 * Accelerates this network namespace for some seconds, with the shipped stage `protocols`.
 *
 *     cc -o accelerate accelerate.c $(pkg-config --cflags --libs shunt) && sudo ./accelerate 10
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <shunt/host.h>

static void check(int status)
{
	if (status < 0) {
		fprintf(stderr, "error: %s\n", shunt_last_error());
		exit(1);
	}
}

static void show(char *json)
{
	puts(json);
	free(json);
}

int main(int count, char **arguments)
{
	const char *options = count > 2 ? arguments[2] : NULL;
	struct shunt_metrics metrics;
	struct shunt_engine *engine;
	char *json;

	if (count < 2) {
		fputs("usage: accelerate SECONDS [OPTIONS]\n", stderr);
		return 2;
	}
	check(shunt_read_configuration(&json));
	show(json);
	check(shunt_plan(options, &json));
	show(json);

	check(shunt_start(options, &engine));
	check(shunt_add_stage(engine, "protocols", "start"));
	check(shunt_sync(engine));
	puts("running");
	fflush(stdout);
	check(shunt_run_for(engine, 1000 * atoi(arguments[1])));

	check(shunt_status(engine, &json));
	show(json);
	check(shunt_read_metrics(engine, &metrics));
	printf("%" PRIu64 " packets were fast\n", metrics.fast);
	check(shunt_stop(engine));
	return 0;
}
