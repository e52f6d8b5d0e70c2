/* stack.c - setcontext enters a stack once; after that _longjmp does, which makes no system call. */
#undef _FORTIFY_SOURCE /* it takes a jump to another stack for corruption */
#include "tests/sim/stack.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "tarn/base/scope.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#define ANNOUNCE_SWITCH __sanitizer_start_switch_fiber
#define CONFIRM_SWITCH __sanitizer_finish_switch_fiber
#else
#define ANNOUNCE_SWITCH(saved, bottom, size) ((void)(saved))
#define CONFIRM_SWITCH(saved, bottom, size) ((void)(saved))
#endif

#define STACK_BYTES (512 * KIB)
#define GUARD_BYTES (64 * KIB)

static struct stack *left, *entered;

void stack_init(struct stack *stack, void (*entry)(void))
{
    char *memory = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (memory == MAP_FAILED || mprotect(memory, GUARD_BYTES, PROT_NONE) < 0)
        abort();
    *stack = (struct stack){.bottom = memory + GUARD_BYTES, .size = STACK_BYTES, .entry = entry};
}

static void begin(void)
{
    void (*entry)(void) = entered->entry;

    CONFIRM_SWITCH(NULL, &left->bottom, &left->size);
    entered->entry = NULL;
    entry();
}

static _Noreturn void enter_first(struct stack *stack)
{
    static ucontext_t context;

    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = (void *)stack->bottom, .ss_size = stack->size};
    makecontext(&context, begin, 0);
    setcontext(&context);
    abort();
}

void stack_switch(struct stack *from, struct stack *to)
{
    void *saved = NULL;

    left = from;
    entered = to;
    if (_setjmp(from->resume) == 0) {
        ANNOUNCE_SWITCH(&saved, to->bottom, to->size);
        if (to->entry)
            enter_first(to);
        _longjmp(to->resume, 1);
    }
    CONFIRM_SWITCH(saved, &left->bottom, &left->size);
}
