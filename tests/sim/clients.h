/* clients.h - clients act in bursts, and faults strike during the bursts: races need company. */
#ifndef TESTS_SIM_CLIENTS_H
#define TESTS_SIM_CLIENTS_H

#include <stdbool.h>

/* Each seed has its own mix of requests. */
void clients_draw_menu(void);
/* It returns before they all have their answers. */
void clients_burst(void);
bool clients_are_idle(void);

#endif
