"""How a CPU device's work-items share a kernel's tasks, in OpenCL C.

A driver gives work-groups to its threads as they wake, so which core has which is chance, and one may be late. Hence a
work-item takes a seat, which has a scratch and a range of the tasks. It prefers the seat that its thread had before,
whose rows are in that core's cache, and it takes from the other ranges once its own is empty. None waits for another.
"""

SEAT_BYTES = 128
"""At the start of each seat's scratch. They are zero between launches, but for the thread that last sat there."""

HELPERS = """
typedef volatile __global struct { int taken, thread, claimed, left; } Seat;
#define SEAT(i) ((Seat*)(scratch + (size_t)(i) * stride))

static int sit(__global uchar* scratch, uint stride, int seats) {
    int known = 0, thread = (int)((size_t)&known >> 20);  // Each thread has a stack of its own.
    for (int i = 0; i < seats; i++)
        if (SEAT(i)->thread == thread && (known = 1) && !atomic_xchg(&SEAT(i)->taken, 1)) return i;
    int i = 0;
    while (atomic_xchg(&SEAT(i)->taken, 1)) i++;
    if (!known) SEAT(i)->thread = thread;
    return i;
}

static long claim(__global uchar* scratch, uint stride, int seats, int seat, int* turn, long tasks) {
    for (; *turn < seats; ++*turn) {
        int owner = (seat + *turn) % seats;
        long task = tasks * owner / seats + atomic_inc(&SEAT(owner)->claimed);
        if (task < tasks * (owner + 1) / seats) return task;
    }
    return -1;
}

static void leave(__global uchar* scratch, uint stride, int seats, int items) {
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    if (atomic_inc(&SEAT(0)->left) == items - 1)
        for (int i = 0; i < seats; i++) SEAT(i)->taken = SEAT(i)->claimed = SEAT(i)->left = 0;
}
"""

# Kept out of line, the work is spared the passes with which a driver builds its loops over work-items.
KERNEL = """
WORKER void w{name}({parameters}, __global uchar* scratch, uint stride) {{
int seat = sit(scratch, stride, {seats}), turn = 0;
__global uchar* own = scratch + (size_t)seat * stride + {skipped};
{pointers}
for (long memo = -1, task; (task = claim(scratch, stride, {seats}, seat, &turn, {tasks})) >= 0;) {{
{body}
}}
leave(scratch, stride, {seats}, {items});
}}
__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void {name}({parameters}, __global uchar* scratch, uint stride) {{
w{name}({arguments}, scratch, stride);
}}
"""
