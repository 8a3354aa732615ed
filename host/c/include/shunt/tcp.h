/*
 * TCP on AF_XDP, beside Linux's. Link with -lshunt, and run as root.
 *
 * Open a device, and give each of its queues a thread: Linux resets what arrives on a queue that is
 * not open. A queue and its sockets belong to the thread that opened it. Any thread may use the
 * device. All of them must be in one network namespace.
 *
 * No call on a socket blocks or sends. Packets move, and timers run, only in shunt_tcp_wait().
 * Functions return 0 or a count, or a negative errno value as <shunt/error.h> describes.
 */
#ifndef SHUNT_TCP_H
#define SHUNT_TCP_H

#include <stdint.h>
#include <sys/socket.h>
#include <sys/types.h>

#include <shunt/error.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_tcp_device;
struct shunt_tcp_queue;

/* A listener or a connection of one queue. Never 0. Once closed it gives -EBADF. */
typedef uint64_t shunt_tcp_socket;

enum {
	/* Never sleep, and run the driver from the queue's thread. */
	SHUNT_TCP_BUSY_POLL = 1,
	/* Drop all else that comes for an address that is listened on. */
	SHUNT_TCP_FILTER = 2,
	/* Take every SYN, whatever the firewall says. */
	SHUNT_TCP_SKIP_FIREWALL = 4,
};

/* It grows only at its end. A field that is 0 has its default. */
struct shunt_tcp_options {
	uint32_t size; /* sizeof(struct shunt_tcp_options) */
	uint32_t flags;
	uint64_t send_buffer;    /* bytes for a connection, at most; 1 MiB */
	uint64_t receive_buffer; /* the same; 256 KiB */
	uint64_t memory;         /* bytes for all buffers of a queue; 256 MiB */
	uint64_t connections;    /* for a queue, with half-open and TIME-WAIT ones; 1,048,576 */
	uint64_t time_wait_ms;   /* 60 s */
};

enum {
	/* Data or the peer's FIN has come, or a listener has something to accept. */
	SHUNT_TCP_READABLE = 1,
	/* A connect has succeeded, or there is room again after there was too little. */
	SHUNT_TCP_WRITABLE = 2,
	/* Comes with both others. A read or write gives the error, such as -ECONNREFUSED. */
	SHUNT_TCP_FAILED = 4,
};

/* Edge-triggered, as with EPOLLET: read or accept until -EAGAIN. Every socket reports. */
struct shunt_tcp_event {
	shunt_tcp_socket socket;
	uint64_t token;
	uint32_t flags;
};

/* After idle_ms of silence, 1 to 255 probes go out, interval_ms apart. Then -ETIMEDOUT. */
struct shunt_tcp_keep_alive {
	uint32_t idle_ms;
	uint32_t interval_ms;
	uint32_t probes;
};

/*
 * Starts a thread, with the caller's signal mask, that follows Linux's configuration. The options
 * may be null. One that is set, and that this library does not know, gives -EOPNOTSUPP.
 */
int shunt_tcp_device_open(const char *interface, const struct shunt_tcp_options *options,
			  struct shunt_tcp_device **device);

/* Frees the handle. The interface is given back once the queues are closed too. */
int shunt_tcp_device_close(struct shunt_tcp_device *device);

/* Returns how many queues it has. */
int shunt_tcp_device_queues(const struct shunt_tcp_device *device);

/* Makes the present or the next wait of every queue return. */
int shunt_tcp_device_wake(const struct shunt_tcp_device *device);

/* Pins the calling thread to the processor that takes the queue's interrupts. */
int shunt_tcp_queue_open(const struct shunt_tcp_device *device, unsigned index,
			 struct shunt_tcp_queue **queue);

/* Resets its connections, even closed ones with data still to deliver, and frees its ports. */
int shunt_tcp_queue_close(struct shunt_tcp_queue *queue);

/*
 * Sends what is due, waits, and returns how many of `count` events it has filled in: 0 after the
 * timeout, a wake or a signal. A negative timeout never ends.
 */
int shunt_tcp_wait(struct shunt_tcp_queue *queue, struct shunt_tcp_event *events, int count,
		   int timeout_ms);

/*
 * On one address of this host, not a wildcard; port 0 picks a free one. Every queue must listen,
 * since any may get a SYN. The port stays taken from Linux until the queue is closed.
 * -EADDRINUSE if Linux has it.
 */
int shunt_tcp_listen(struct shunt_tcp_queue *queue, const struct sockaddr *local, socklen_t length,
		     unsigned backlog, shunt_tcp_socket *listener);

/* -EAGAIN if none is waiting. An event follows for what the connection has already received. */
int shunt_tcp_accept(struct shunt_tcp_queue *queue, shunt_tcp_socket listener,
		     shunt_tcp_socket *socket);

/* Ends in a WRITABLE or a FAILED event. -ENETUNREACH without a route by this interface. */
int shunt_tcp_connect(struct shunt_tcp_queue *queue, const struct sockaddr *remote,
		      socklen_t length, shunt_tcp_socket *socket);

/* Returns how many bytes it has read, 0 at the end of the stream, or -EAGAIN. */
ssize_t shunt_tcp_read(struct shunt_tcp_queue *queue, shunt_tcp_socket socket, void *into,
		       size_t length);

/* Returns how many bytes it has taken, or -EAGAIN. If not all, a WRITABLE event follows. */
ssize_t shunt_tcp_write(struct shunt_tcp_queue *queue, shunt_tcp_socket socket, const void *from,
			size_t length);

/* Returns how many bytes a write would take now. If 0, a WRITABLE event follows. */
ssize_t shunt_tcp_room(struct shunt_tcp_queue *queue, shunt_tcp_socket socket);

/* Returns how many written bytes the peer has yet to acknowledge. */
ssize_t shunt_tcp_unacknowledged(struct shunt_tcp_queue *queue, shunt_tcp_socket socket);

/* Half-close: a FIN after what was written. Reading goes on. */
int shunt_tcp_shutdown(struct shunt_tcp_queue *queue, shunt_tcp_socket socket);

/* What was written is still delivered, then a FIN. Unread or later data gives a RST. */
int shunt_tcp_close(struct shunt_tcp_queue *queue, shunt_tcp_socket socket);

/* Closes with a RST. */
int shunt_tcp_abort(struct shunt_tcp_queue *queue, shunt_tcp_socket socket);

/* The token comes back in the socket's events. It starts as 0. */
int shunt_tcp_set_token(struct shunt_tcp_queue *queue, shunt_tcp_socket socket, uint64_t token);

/* Null turns it off, which is how it starts. */
int shunt_tcp_set_keep_alive(struct shunt_tcp_queue *queue, shunt_tcp_socket socket,
			     const struct shunt_tcp_keep_alive *keep_alive);

/* As getsockname(): *length gives the room, and becomes the size of the address. */
int shunt_tcp_local_address(struct shunt_tcp_queue *queue, shunt_tcp_socket socket,
			    struct sockaddr *into, socklen_t *length);

/* As getpeername(). */
int shunt_tcp_peer_address(struct shunt_tcp_queue *queue, shunt_tcp_socket socket,
			   struct sockaddr *into, socklen_t *length);

#ifdef __cplusplus
}
#endif

#endif
