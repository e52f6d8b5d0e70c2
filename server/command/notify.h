/* notify.h - tells a service manager that set NOTIFY_SOCKET how the server is doing, as sd_notify(3) does.
 * Without one, these do nothing. A failure is logged. */
#ifndef SERVER_COMMAND_NOTIFY_H
#define SERVER_COMMAND_NOTIFY_H

void notify_starting(void);
void notify_ready(void);
/* Follow it with notify_ready. */
void notify_reloading(void);
void notify_stopping(void);

#endif
