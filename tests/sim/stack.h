/* stack.h - a call stack that can be left and resumed. */
#ifndef TESTS_SIM_STACK_H
#define TESTS_SIM_STACK_H

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>

/* A zeroed one stands for the system thread's own. */
struct stack {
    jmp_buf resume;
    const void *bottom;
    size_t size;
    void (*entry)(void); /* until it first runs */
};

/* `entry` never returns. */
void stack_init(struct stack *stack, void (*entry)(void));
void stack_switch(struct stack *from, struct stack *to);

#endif
