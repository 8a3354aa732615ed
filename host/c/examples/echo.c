/*
 * Sends back what it receives, until SIGINT or SIGTERM.
 *
 *     cc -pthread -Ihost/c/include host/c/examples/echo.c -Ltarget/release -lshunt -o echo
 *     sudo LD_LIBRARY_PATH=target/release ./echo eth0 192.0.2.1 7
 */
#include <errno.h>
#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#include <shunt/tcp.h>

enum {
	BACKLOG = 1024,
	EVENTS = 64,
	CHUNK = 16 << 10,
};

static struct shunt_tcp_device *device;
static struct addrinfo *address;
static atomic_bool is_ending, has_failed;

static void fail(const char *why)
{
	fprintf(stderr, "error: %s\n", why);
	has_failed = true;
	kill(getpid(), SIGTERM);
}

/*
 * Reads no more than it can write, so it keeps no state, and a client that does not read is held
 * back by its window. Returns false when the connection is over.
 */
static bool echo(struct shunt_tcp_queue *queue, shunt_tcp_socket socket)
{
	char chunk[CHUNK];
	ssize_t room;

	while ((room = shunt_tcp_room(queue, socket)) > 0) {
		ssize_t count = shunt_tcp_read(queue, socket, chunk, room < CHUNK ? room : CHUNK);

		if (count <= 0)
			return count == -EAGAIN;
		if (shunt_tcp_write(queue, socket, chunk, count) != count)
			return false;
	}
	return room == 0;
}

static int serve(struct shunt_tcp_queue *queue, unsigned index)
{
	struct shunt_tcp_event events[EVENTS];
	shunt_tcp_socket listener, accepted;

	if (shunt_tcp_listen(queue, address->ai_addr, address->ai_addrlen, BACKLOG, &listener) < 0)
		return -1;
	fprintf(stderr, "queue %u is listening\n", index);
	while (!is_ending) {
		int count = shunt_tcp_wait(queue, events, EVENTS, -1);

		if (count < 0)
			return -1;
		for (int i = 0; i < count; i++) {
			if (events[i].socket == listener) {
				while (shunt_tcp_accept(queue, listener, &accepted) == 0)
					continue;
			} else if (!echo(queue, events[i].socket)) {
				/* What was written is still delivered. */
				shunt_tcp_close(queue, events[i].socket);
			}
		}
	}
	return 0;
}

static void *run(void *argument)
{
	struct shunt_tcp_queue *queue = NULL;
	unsigned index = (uintptr_t)argument;

	if (shunt_tcp_queue_open(device, index, &queue) < 0 || serve(queue, index) < 0)
		fail(shunt_last_error());
	if (queue)
		shunt_tcp_queue_close(queue);
	return NULL;
}

int main(int argc, char **argv)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
	struct shunt_tcp_options options = {.size = sizeof(options), .send_buffer = 256 << 10};
	sigset_t endings;
	int ending, started = 0;

	if (argc != 4 || getaddrinfo(argv[2], argv[3], &hints, &address) != 0) {
		fprintf(stderr, "usage: echo INTERFACE ADDRESS PORT\n");
		return 2;
	}
	/* Before the first thread starts, so that all leave these to sigwait(). */
	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &endings, NULL);
	if (shunt_tcp_device_open(argv[1], &options, &device) < 0) {
		fail(shunt_last_error());
		return 1;
	}

	int queues = shunt_tcp_device_queues(device);
	pthread_t threads[queues];

	while (started < queues &&
	       pthread_create(&threads[started], NULL, run, (void *)(uintptr_t)started) == 0)
		started++;
	if (started < queues)
		fail("cannot start a thread");
	sigwait(&endings, &ending);
	is_ending = true;
	shunt_tcp_device_wake(device);
	while (started > 0)
		pthread_join(threads[--started], NULL);
	shunt_tcp_device_close(device);
	freeaddrinfo(address);
	return has_failed;
}
