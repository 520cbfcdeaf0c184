/* What the positions of a batch mean. */
#include "reference.h"

int64_t ref_feature_count(const ref_batch *b) { return b->bags.features ? b->bags.features : b->table_count; }

int64_t ref_batch_of(const ref_batch *b, int64_t feature)
{
    return b->bags.feature_batches ? b->bags.feature_batches[feature] : b->bags.batch;
}

int64_t ref_bag_count(const ref_batch *b)
{
    int64_t count = 0;
    for (int64_t f = 0; f < ref_feature_count(b); f++)
        count += ref_batch_of(b, f);
    return count;
}

int64_t ref_table_of(const ref_batch *b, int64_t feature)
{
    return b->bags.feature_tables ? b->bags.feature_tables[feature] : feature;
}

int64_t ref_offset_of(const ref_batch *b, int64_t bag)
{
    const kern_bags *bags = &b->bags;
    if (!bags->offsets)
        return bag * (bags->index_count / ref_bag_count(b));
    return ref_load_integer(bags->offset_type ? bags->offset_type : bags->index_type, bags->offsets, bag);
}

static void find_row(const kern_table *table, int64_t index, ref_lookup *l)
{
    if (table->remap_count > 0 && index >= 0)
        index = index < table->remap_count ? ref_load_integer(table->remap_type, table->remap, index) : -2;
    l->is_bad = index < -1 || index >= table->rows.count;
    l->row = l->is_bad ? -1 : index;
}

static int64_t dim_of(const ref_batch *b, int64_t feature)
{
    return b->tables[ref_table_of(b, feature)].rows.dim;
}

/* The values in the dense blocks that come before a feature's, or in all blocks if there is no such feature.
 */
static int64_t values_before(const ref_batch *b, int64_t feature)
{
    int64_t values = 0;
    for (int64_t i = 0; i < ref_feature_count(b); i++) {
        const int64_t f = b->bags.feature_order ? b->bags.feature_order[i] : i;
        if (f == feature)
            break;
        values += ref_batch_of(b, f) * dim_of(b, f);
    }
    return values;
}

/* `out` is the element of the output at which the bag starts if it is pooled. */
static void resolve_bag(ref_batch *b, int64_t feature, int64_t bag, int64_t out)
{
    const kern_bags *bags = &b->bags;
    const bool pooled = bags->pooling != KERN_POOL_NONE;
    const int64_t first = ref_offset_of(b, bag), end = ref_offset_of(b, bag + 1);
    for (int64_t p = first; p < end; p++) {
        ref_lookup *l = &b->lookups[p];
        *l = (ref_lookup){.feature = feature,
                          .table = ref_table_of(b, feature),
                          .place = pooled ? p - first : 0,
                          .length = pooled ? end - first : 1,
                          .out = pooled ? out : p * b->out_dim,
                          .weight = bags->sample_weights ? bags->sample_weights[p] : 1,
                          .scale = bags->pooling == KERN_POOL_MEAN ? 1 / (float)(end - first) : 1};
        find_row(&b->tables[l->table], ref_load_integer(bags->index_type, bags->indices, p), l);
        b->bad_indices += l->is_bad;
    }
}

void ref_resolve(ref_batch *b)
{
    int64_t total = 0;
    int64_t widest_feature = 0;
    b->widest = b->bad_indices = 0;
    for (int64_t t = 0; t < b->table_count; t++)
        b->widest = b->tables[t].rows.dim > b->widest ? b->tables[t].rows.dim : b->widest;
    for (int64_t f = 0; f < ref_feature_count(b); f++) {
        int64_t dim = dim_of(b, f);
        total += dim;
        widest_feature = dim > widest_feature ? dim : widest_feature;
    }
    b->out_count = b->bags.pooling == KERN_POOL_NONE ? b->bags.index_count : b->bags.batch;
    b->out_dim = b->bags.pooling == KERN_POOL_NONE ? widest_feature : total;
    const bool has_blocks = b->bags.feature_batches && b->bags.pooling != KERN_POOL_NONE;
    if (has_blocks) {
        b->out_count = ref_bag_count(b) > 0;
        b->out_dim = b->out_count ? values_before(b, -1) : 1;
    }

    for (int64_t p = 0; p < b->bags.index_count; p++)
        b->lookups[p] = (ref_lookup){.row = -1};
    for (int64_t f = 0, column = 0, bag = 0; f < ref_feature_count(b); column += dim_of(b, f++)) {
        const int64_t first = has_blocks ? values_before(b, f) : column,
                      stride = has_blocks ? dim_of(b, f) : b->out_dim;
        for (int64_t sample = 0; sample < ref_batch_of(b, f); sample++)
            resolve_bag(b, f, bag++, first + sample * stride);
    }
}
