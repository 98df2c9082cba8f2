#include "collective/op.h"

#include "base/tensor.h"

#include <stdlib.h>
#include <string.h>

/* The low bits of a made op's number are its slot. The rest are never zero, and tell it from the
 * slot's earlier ops and, as far as they can, from those of other communicators. */
#define SLOT_BITS 16
#define MAX_OPS (1 << SLOT_BITS)
#define GENERATIONS (SLEY_OP_LIMIT >> SLOT_BITS)

struct slot {
    sley_op op; /* zero while the slot is free */
    sley_op kind;
    sley_dtype dtype; /* of a premultiplied sum's scalar */
    int next_free;
    struct sley_recipe recipe;
};

struct table {
    struct sley_part part;
    struct slot *slots;
    int count;
    int first_free; /* `count` if none is */
    uint32_t made;
};

static void table_destroy(struct sley_part *part)
{
    free(((struct table *)part)->slots);
}

static sley_status table_create(struct sley_part **part, sley_comm *comm)
{
    struct table *table = sley_part_alloc(comm, SLEY_PART_OPS, sizeof *table, "reductions");
    if (!table)
        return SLEY_ENOMEM;
    table->part.destroy = table_destroy;
    table->made = (uint32_t)sley_mix(0, comm->serial);
    *part = &table->part;
    return SLEY_OK;
}

static sley_status grow(struct table *table)
{
    if (table->count == MAX_OPS)
        return sley_fail(SLEY_EINVAL, "the communicator has %d ops, which is the limit", MAX_OPS);
    int count = table->count ? 2 * table->count : 8;
    struct slot *slots = realloc(table->slots, count * sizeof *slots);
    if (!slots)
        return sley_fail(SLEY_ENOMEM, "cannot allocate %zu bytes for ops", count * sizeof *slots);
    for (int i = table->count; i < count; i++)
        slots[i] = (struct slot){.next_free = i + 1};
    table->slots = slots;
    table->count = count;
    return SLEY_OK;
}

static sley_status add(sley_comm *comm, sley_op *op, struct slot slot)
{
    struct sley_part *part = NULL;
    sley_status st =
        op ? sley_comm_part(comm, &part, SLEY_PART_OPS, table_create) : sley_fail_null("op");
    if (!part || st != SLEY_OK)
        return st;
    struct table *table = (struct table *)part;
    if (table->first_free == table->count && (st = grow(table)) != SLEY_OK)
        return st;
    int index = table->first_free;
    table->first_free = table->slots[index].next_free;
    *op = slot.op = (sley_op)((1 + table->made++ % GENERATIONS) << SLOT_BITS | index);
    table->slots[index] = slot;
    return SLEY_OK;
}

static struct table *table_of(sley_comm *comm)
{
    return (struct table *)atomic_load(&comm->parts[SLEY_PART_OPS]);
}

static struct slot *find(sley_comm *comm, sley_op op)
{
    struct table *table = table_of(comm);
    int index = (int)((unsigned)op % MAX_OPS);
    bool found =
        (unsigned)op >= MAX_OPS && table && index < table->count && table->slots[index].op == op;
    return found ? &table->slots[index] : NULL;
}

sley_status sley_op_create(sley_op *op, sley_comm *comm, sley_op_fn *fn, void *arg)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    if (!fn)
        return sley_fail_null("fn");
    return add(comm, op, (struct slot){.kind = SLEY_OP_CUSTOM, .recipe = {.fn = fn, .arg = arg}});
}

sley_status sley_op_create_premul_sum(sley_op *op, sley_comm *comm, const void *scalar,
                                      sley_dtype dtype)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    if (!scalar)
        return sley_fail_null("scalar");
    if (sley_dtype_size(dtype) == 0 || dtype == SLEY_BOOL)
        return sley_fail(SLEY_EINVAL, "dtype is %s; a scalar must be a number",
                         sley_dtype_name(dtype));
    struct slot slot = {.kind = SLEY_OP_PREMUL_SUM, .dtype = dtype};
    if (sley_dtype_is_real(dtype))
        st = sley_convert(&slot.recipe.factor.real, SLEY_F64, scalar, dtype, 1);
    else
        memcpy(&slot.recipe.factor, scalar, sley_dtype_size(dtype));
    return st == SLEY_OK ? add(comm, op, slot) : st;
}

sley_status sley_op_destroy(sley_comm *comm, sley_op op)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    struct slot *slot = find(comm, op);
    if (!slot)
        return sley_fail(SLEY_EINVAL,
                         "op is %d, which was not made on this communicator, or has been destroyed",
                         (int)op);
    struct table *table = table_of(comm);
    *slot = (struct slot){.next_free = table->first_free};
    table->first_free = (int)(slot - table->slots);
    return SLEY_OK;
}

static sley_status fit_factor(struct sley_recipe *recipe, sley_dtype scalar, sley_dtype dtype)
{
    if (scalar != dtype && !(sley_dtype_is_real(scalar) && sley_dtype_is_real(dtype)))
        return sley_fail(SLEY_EINVAL, "op multiplies by a scalar of %s, which cannot scale %s",
                         sley_dtype_name(scalar), sley_dtype_name(dtype));
    if (sley_partial_dtype(dtype) != SLEY_F32)
        return SLEY_OK;
    double factor = recipe->factor.real;
    return sley_convert(&recipe->factor.single, SLEY_F32, &factor, SLEY_F64, 1);
}

sley_status sley_op_resolve(sley_comm *comm, sley_op *kind, struct sley_recipe *recipe, sley_op op,
                            sley_dtype dtype)
{
    if ((unsigned)op <= SLEY_BXOR) {
        if (op == SLEY_AVG ? dtype == SLEY_BOOL : op >= SLEY_BAND && sley_dtype_is_real(dtype))
            return sley_fail(SLEY_EINVAL, "op is %s, which does not apply to %s", sley_op_name(op),
                             sley_dtype_name(dtype));
        *kind = op;
        return SLEY_OK;
    }
    const struct slot *slot = find(comm, op);
    if (!slot)
        return sley_fail(SLEY_EINVAL, "op is %d, which is not a reduction of this communicator",
                         (int)op);
    *kind = slot->kind;
    *recipe = slot->recipe;
    return slot->kind == SLEY_OP_PREMUL_SUM ? fit_factor(recipe, slot->dtype, dtype) : SLEY_OK;
}
