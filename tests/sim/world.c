/* world.c - the scheduler. Time moves on when no fiber can run, to the next timer. */
#include "tests/sim/world.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/stack.h"

/* Code that polls the clock still gets to its deadline. */
#define TURNS_PER_MICROSECOND 8
#define STALL_MAX_US (200 * MILLISECOND_US)

struct fiber {
    struct stack stack;
    struct process *process;
    void (*run)(void *);
    void *argument;
    uint64_t serial;
    uint64_t wait; /* counts its waits, so that the timer of an earlier one does nothing */
    struct waiters *among;
    struct fiber *next; /* among those, or among the idle */
    bool timed_out;
};

struct timer {
    int64_t at_us;
    void (*run)(void *); /* NULL: the argument is a fiber, and `wait` ends */
    void *argument;
    uint64_t wait;
};

struct world world;

static uint64_t dice_state, fibers_started;
static struct stack scheduler;
static struct fiber *running, *idle;
static VECTOR(struct fiber *) ready;
static VECTOR(struct timer) timers; /* a heap */
static bool finished;

/* ---- Chance ---- */

static uint64_t scramble(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

uint64_t dice_u64(void)
{
    return scramble(dice_state += 0x9e3779b97f4a7c15);
}

uint32_t dice_below(size_t bound)
{
    return (uint32_t)(((dice_u64() >> 32) * bound) >> 32);
}

bool dice_one_in(uint32_t count)
{
    return dice_below(count) == 0;
}

bool dice_rate(uint32_t per_million)
{
    return per_million > 0 && dice_below(1000000) < per_million;
}

int64_t dice_duration(int64_t least_us, int64_t most_us)
{
    uint32_t doublings = 0;

    while (least_us << (doublings + 1) < most_us)
        doublings++;
    int64_t low_us = least_us << dice_below(doublings + 1);
    return low_us + (int64_t)(dice_u64() % (uint64_t)(MIN(2 * low_us, most_us) - low_us + 1));
}

/* ---- Telling ---- */

void world_trace(uint64_t event)
{
    world.trace = scramble(world.trace ^ event) + 1;
}

void world_note(const char *format, ...)
{
    va_list arguments;

    if (!world.verbose)
        return;
    printf("%11.6f %-3s ", (double)world.now_us / SECOND_US,
           fiber_process() ? fiber_process()->machine->name : "");
    va_start(arguments, format);
    (void)vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

void world_fail(const char *format, ...)
{
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    world_note("FAILED: %s", message);
    world.on_failure(message);
    abort();
}

/* ---- Machines ---- */

struct machine *world_add_machine(void)
{
    struct machine *machine = &world.machines[world.machine_count];

    machine->index = world.machine_count++;
    (void)snprintf(machine->name, sizeof machine->name, "n%02u", machine->index % 100);
    return machine;
}

struct machine *world_machine_of(const char *text)
{
    unsigned long index = strtoul(text + (text[0] == '/' ? 2 : 1), NULL, 10);

    if (index >= world.machine_count)
        world_fail("no machine has '%s'", text);
    return &world.machines[index];
}

/* ---- Timers ---- */

static void timers_push(struct timer timer)
{
    size_t at = (size_t)(VECTOR_PUSH(&timers) - timers.items);

    for (; at > 0 && timer.at_us < timers.items[(at - 1) / 2].at_us; at = (at - 1) / 2)
        timers.items[at] = timers.items[(at - 1) / 2];
    timers.items[at] = timer;
}

static struct timer timers_pop(void)
{
    struct timer first = timers.items[0], last = timers.items[--timers.count];
    size_t at = 0;

    for (size_t child = 1; child < timers.count; at = child, child = 2 * at + 1) {
        child += child + 1 < timers.count && timers.items[child + 1].at_us < timers.items[child].at_us;
        if (last.at_us <= timers.items[child].at_us)
            break;
        timers.items[at] = timers.items[child];
    }
    timers.items[at] = last;
    return first;
}

void world_after(int64_t delay_us, void (*run)(void *), void *argument)
{
    timers_push((struct timer){.at_us = world.now_us + delay_us, .run = run, .argument = argument});
}

/* ---- Fibers ---- */

static void make_ready(void *fiber)
{
    *VECTOR_PUSH(&ready) = fiber;
}

static void end_wait(struct fiber *fiber, bool timed_out)
{
    if (fiber->among) {
        struct fiber **link = &fiber->among->first;

        while (*link != fiber)
            link = &(*link)->next;
        *link = fiber->next;
    }
    fiber->among = NULL;
    fiber->wait++;
    fiber->timed_out = timed_out;
    make_ready(fiber);
}

static void suspend(void)
{
    stack_switch(&running->stack, &scheduler);
}

static _Noreturn void fiber_main(void)
{
    for (;;) {
        running->run(running->argument);
        running->next = idle;
        idle = running;
        suspend();
    }
}

void fiber_start(struct process *process, void (*run)(void *), void *argument)
{
    struct fiber *fiber = idle;

    if (fiber) {
        idle = fiber->next;
    } else {
        fiber = NEW(struct fiber);
        stack_init(&fiber->stack, fiber_main);
    }
    fiber->process = process;
    fiber->run = run;
    fiber->argument = argument;
    fiber->serial = ++fibers_started;
    make_ready(fiber);
}

struct fiber *fiber_self(void)
{
    return running;
}

struct process *fiber_process(void)
{
    return running ? running->process : NULL;
}

bool fiber_wait(struct waiters *waiters, int64_t until_us)
{
    running->among = waiters;
    if (waiters) {
        running->next = waiters->first;
        waiters->first = running;
    }
    if (until_us != NEVER)
        timers_push((struct timer){.at_us = until_us, .argument = running, .wait = running->wait});
    suspend();
    return !running->timed_out;
}

void fiber_sleep(int64_t duration_us)
{
    fiber_wait(NULL, world.now_us + duration_us);
}

void fiber_give_way(void)
{
    if (dice_rate(world.weather.stall_rate)) {
        fiber_sleep(dice_duration(20, STALL_MAX_US));
    } else if (ready.count > 0 && dice_rate(world.weather.switch_rate)) {
        make_ready(running);
        suspend();
    }
}

void fiber_wake_one(struct waiters *waiters)
{
    struct fiber *chosen = NULL;
    uint32_t seen = 0;

    for (struct fiber *fiber = waiters->first; fiber; fiber = fiber->next)
        if (dice_one_in(++seen))
            chosen = fiber;
    if (chosen)
        end_wait(chosen, false);
}

void fiber_wake_all(struct waiters *waiters)
{
    while (waiters->first)
        end_wait(waiters->first, false);
}

/* ---- Running ---- */

static void fire_due_timers(void)
{
    while (timers.count > 0 && timers.items[0].at_us <= world.now_us) {
        struct timer timer = timers_pop();

        if (timer.run)
            timer.run(timer.argument);
        else if (((struct fiber *)timer.argument)->wait == timer.wait)
            end_wait(timer.argument, true);
    }
}

static void give_turn(void)
{
    size_t pick = dice_below(ready.count);
    struct fiber *fiber = ready.items[pick];

    ready.items[pick] = ready.items[--ready.count];
    if (fiber->process && fiber->process->dead)
        return;
    if (fiber->process && fiber->process->paused_until_us > world.now_us) {
        world_after(fiber->process->paused_until_us - world.now_us, make_ready, fiber);
        return;
    }
    world_trace(fiber->serial << 40 ^ (uint64_t)world.now_us);
    running = fiber;
    stack_switch(&scheduler, &fiber->stack);
    running = NULL;
}

static void (*director)(void *);

static void direct_to_the_end(void *argument)
{
    director(argument);
    finished = true;
}

void world_run(uint64_t seed, void (*direct)(void *), void *argument)
{
    dice_state = scramble(seed);
    director = direct;
    fiber_start(NULL, direct_to_the_end, argument);
    for (uint64_t turn = 1; !finished; turn++) {
        if (ready.count > 0)
            give_turn();
        else if (timers.count > 0)
            world.now_us = MAX(world.now_us, timers.items[0].at_us);
        else
            world_fail("deadlock: every fiber waits for another");
        world.now_us += turn % TURNS_PER_MICROSECOND == 0;
        fire_due_timers();
    }
}
