/* Keeps a kern_table_set between the calls on the same tables.
 *
 * A set points into arrays that their library may move or resize at any time. So each call brings the arrays,
 * and the set serves only if each lies exactly as it did when the set was made. The set holds none of them.
 */
#include "tables.h"

/* A Preparation's tuple has its slots, and then a tuple for each field of a table, with that field of every
 * table. An empty tuple stands for all None. */
enum { SLOTS, COLUMNS, PREPARATION_ITEMS = COLUMNS + TABLE_FIELDS };

/* The slots are a list of capsules. A lookup has a set without the state, which it does not watch. */
enum { SLOT_OF_LOOKUPS, SLOT_OF_UPDATES, SLOT_COUNT };

static const char CAPSULE_NAME[] = "kern's prepared tables";

typedef struct prepared {
    tables tables;
    PyObject *feature_tables; /* None or a tuple */
    state_extents trained;
    int device;
    int64_t array_count;
    layout layouts[]; /* of the watched arrays; the features' dims follow them */
} prepared;

/* The columns of the arrays that a call uses, the written ones first. */
typedef struct watched {
    PyObject *columns[4];
    int count, written;
    int64_t array_count;
} watched;

static watched watch(PyObject *const *columns, const state_extents *trained)
{
    watched w = {.columns = {columns[TABLE_ROWS]}, .count = 1};
    if (trained && trained->momentum != UNUSED)
        w.columns[w.count++] = columns[TABLE_MOMENTUM];
    if (trained && trained->variance != UNUSED)
        w.columns[w.count++] = columns[TABLE_VARIANCE];
    w.written = trained ? w.count : 0;
    w.columns[w.count++] = columns[TABLE_REMAP];
    for (int i = 0; i < w.count; i++)
        w.array_count += PyTuple_Size(w.columns[i]);
    return w;
}

static bool has_same_features(call *c, PyObject *known, PyObject *given)
{
    if (known == given || known == Py_None || given == Py_None)
        return known == given;
    const items theirs = read_items(c, given, "feature_tables", -1);
    bool is_same = theirs.count == PyTuple_Size(known);
    for (int64_t f = 0; is_same && f < theirs.count; f++)
        is_same = read_i32(c, theirs.at[f], "an entry of feature_tables") ==
                  PyLong_AsLong(PyTuple_GetItem(known, f));
    return is_same;
}

static bool has_same_layouts(call *c, const watched *w, const layout *known)
{
    for (int i = 0; i < w->count; i++)
        for (Py_ssize_t t = 0, count = PyTuple_Size(w->columns[i]); t < count; t++)
            if (!has_layout(c, PyTuple_GetItem(w->columns[i], t), known++))
                return false;
    return true;
}

static bool serves(call *c, const prepared *p, const watched *w, PyObject *feature_tables,
                   const state_extents *trained)
{
    return p->device == c->device && p->array_count == w->array_count &&
           p->tables.count == PyTuple_Size(w->columns[0]) &&
           (!trained ||
            (trained->momentum == p->trained.momentum && trained->variance == p->trained.variance)) &&
           has_same_features(c, p->feature_tables, feature_tables) && has_same_layouts(c, w, p->layouts);
}

static void note_writes(call *c, const watched *w)
{
    for (int i = 0; i < w->written; i++)
        for (Py_ssize_t t = 0, count = PyTuple_Size(w->columns[i]); t < count; t++)
            if (is_torch(c, PyTuple_GetItem(w->columns[i], t)))
                note_write(c, PyTuple_GetItem(w->columns[i], t));
}

static tables read_columns(call *c, PyObject *const *columns, PyObject *feature_tables,
                           const state_extents *trained)
{
    const int64_t count = PyTuple_Size(columns[TABLE_ROWS]);
    PyObject **fields = scratch(c, count, TABLE_FIELDS * sizeof(PyObject *));
    for (int field = 0; fields && field < TABLE_FIELDS; field++) {
        const int64_t given = PyTuple_Size(columns[field]);
        REQUIRE(c, given == 0 || given == count,
                "there are %" PRId64 " tables, but %" PRId64 " of their field %d", count, given, field);
        for (int64_t t = 0; t < count; t++)
            fields[t * TABLE_FIELDS + field] = t < given ? PyTuple_GetItem(columns[field], t) : Py_None;
    }
    return read_table_fields(c, fields, count, feature_tables, trained);
}

static void release_prepared(PyObject *capsule)
{
    prepared *p = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    kern_table_set_destroy((kern_table_set *)p->tables.set);
    Py_DecRef(p->feature_tables);
    PyMem_Free(p);
}

/* Returns a capsule that the call holds, or None on failure. */
static PyObject *new_capsule(call *c, int64_t arrays, int64_t features, prepared **made)
{
    *made =
        PyMem_Calloc(1, sizeof **made + (size_t)arrays * sizeof(layout) + (size_t)features * sizeof(int64_t));
    PyObject *capsule = *made ? PyCapsule_New(*made, CAPSULE_NAME, release_prepared) : PyErr_NoMemory();
    if (!capsule)
        PyMem_Free(*made);
    return held(c, capsule);
}

/* A caller's tuple of plain integers is kept itself, so that the next call knows it by its address. */
static PyObject *keep_features(call *c, PyObject *given, const tables *t)
{
    bool can_change = given != Py_None && !PyTuple_CheckExact(given);
    for (int64_t f = 0; given != Py_None && !can_change && f < t->features; f++)
        can_change = !PyLong_CheckExact(PyTuple_GetItem(given, f));
    if (!can_change)
        return Py_NewRef(given);
    PyObject *copy = held(c, PyTuple_New(t->features));
    for (int64_t f = 0; !c->failed && f < t->features; f++) {
        PyObject *number = PyLong_FromLong(t->feature_tables[f]);
        c->failed = !number || PyTuple_SetItem(copy, f, number) != 0;
    }
    return Py_NewRef(copy);
}

static bool find_layouts(call *c, const watched *w, layout *found)
{
    for (int i = 0; i < w->count; i++)
        for (Py_ssize_t t = 0, count = PyTuple_Size(w->columns[i]); t < count; t++)
            if (!find_layout(c, PyTuple_GetItem(w->columns[i], t), found++))
                return false;
    return true;
}

/* Makes a set of tables that have just been read. Returns its capsule, or None if no set can be kept. */
static PyObject *prepare(call *c, const tables *t, const watched *w, PyObject *feature_tables,
                         const state_extents *trained)
{
    prepared *p;
    PyObject *capsule = new_capsule(c, w->array_count, t->features, &p);
    if (c->failed || !find_layouts(c, w, p->layouts))
        return Py_None;
    kern_table_set *set = NULL;
    RUN(c, kern_table_set_create(c->ctx, t->list, t->count, t->feature_tables, t->features, &set));
    p->tables = *t;
    p->tables.set = set;
    p->tables.list = NULL;
    p->tables.feature_tables = NULL;
    p->tables.feature_dims =
        memcpy(p->layouts + w->array_count, t->feature_dims, (size_t)t->features * sizeof(int64_t));
    p->feature_tables = keep_features(c, feature_tables, t);
    p->trained = trained ? *trained : (state_extents){0};
    p->device = c->device;
    p->array_count = w->array_count;
    return c->failed ? Py_None : capsule;
}

static bool is_well_formed(PyObject *const *parts)
{
    bool is_good = PyList_Check(parts[SLOTS]) && PyList_Size(parts[SLOTS]) == SLOT_COUNT;
    for (int i = COLUMNS; i < PREPARATION_ITEMS; i++)
        is_good = is_good && PyTuple_Check(parts[i]);
    return is_good;
}

tables read_prepared_tables(call *c, PyObject *object, PyObject *feature_tables, const state_extents *trained)
{
    PyObject *const *parts = read_items(c, object, "prepared tables", PREPARATION_ITEMS).at;
    if (parts && !is_well_formed(parts))
        fail(c, PyExc_TypeError, "the tables and their state must be tuples of arrays");
    if (c->failed || !parts)
        return (tables){0};
    const watched w = watch(parts + COLUMNS, trained);
    const int slot = trained ? SLOT_OF_UPDATES : SLOT_OF_LOOKUPS;

    /* The call holds the capsule, since another thread may replace it meanwhile. */
    PyObject *capsule = held(c, Py_NewRef(PyList_GetItem(parts[SLOTS], slot)));
    const prepared *p =
        PyCapsule_IsValid(capsule, CAPSULE_NAME) ? PyCapsule_GetPointer(capsule, CAPSULE_NAME) : NULL;
    if (p && serves(c, p, &w, feature_tables, trained)) {
        note_writes(c, &w);
        return p->tables;
    }

    /* A set cannot be kept of a copy, which would miss later writes to its array. */
    const int64_t earlier_copies = c->copies;
    const tables t = read_columns(c, parts + COLUMNS, feature_tables, trained);
    capsule = c->failed || c->copies > earlier_copies ? Py_None : prepare(c, &t, &w, feature_tables, trained);
    PyList_SetItem(parts[SLOTS], slot, Py_NewRef(capsule));
    return capsule == Py_None ? t : ((const prepared *)PyCapsule_GetPointer(capsule, CAPSULE_NAME))->tables;
}
