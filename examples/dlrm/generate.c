/* dlrm generate: a log in which users meet items, a few of each far more often than the rest. */
#include <inttypes.h>
#include <math.h>

#include "commands.h"
#include "random.h"

enum { USER, ITEM, TAG, KINDS };
enum { APPEAL, TASTE }; /* the traits */
enum { USER_COUNT = 2000, ITEM_COUNT = 1000, TAG_COUNT = 20 };

/* A hidden number in [-1, 1) that a model must learn about a user, an item or a tag. It is the same in every
 * log. */
static float trait(int kind, int64_t id, int which)
{
    uint64_t key = (uint64_t)id << 8 | (uint64_t)kind << 4 | (uint64_t)which;
    return random_signed(&key);
}

/* Draws `count` ids below `ids` from a Zipf distribution. */
static const int64_t *draw(device *d, const command_line *r, int kind, int64_t ids, int64_t count)
{
    const kern_zipf_options options = {
        .size = sizeof options, .seed = (uint64_t)(r->seed * KINDS + kind), .rows = ids};
    int64_t *drawn = device_alloc(d, I64_BYTES * count);
    must(kern_zipf(d->ctx, 1.2, KERN_I64, drawn, count, &options));
    return to_host(d, drawn, I64_BYTES * count);
}

/* The columns are the price; the hour, which does not matter and may be missing; the user; the item; and one
 * or two tags. */
static void print_row(int64_t user, int64_t item, const int64_t tags[2], uint64_t *state)
{
    const float log_price = random_signed(state), hour = 12 * random_signed(state) + 12;
    const bool two_tags = tags[1] != tags[0];
    const float logit = trait(USER, user, APPEAL) + trait(ITEM, item, APPEAL) - 1.5F * log_price +
                        4 * trait(USER, user, TASTE) * trait(ITEM, item, TASTE) +
                        trait(TAG, tags[0], APPEAL) + (two_tags ? trait(TAG, tags[1], APPEAL) : 0);
    /* tanh(x / 2) is the sigmoid of x, stretched to (-1, 1). */
    printf("%d\t%.2f\t", random_signed(state) < tanhf(logit / 2), expf(2 * log_price + 1));
    if (hour >= 1)
        printf("%d", (int)hour);
    printf("\tu%" PRId64 "\ti%" PRId64 "\tt%" PRId64, user, item, tags[0]);
    if (two_tags)
        printf("|t%" PRId64, tags[1]);
    putchar('\n');
}

void generate(device *d, const command_line *r)
{
    const int64_t *users = draw(d, r, USER, USER_COUNT, r->rows),
                  *items = draw(d, r, ITEM, ITEM_COUNT, r->rows),
                  *tags = draw(d, r, TAG, TAG_COUNT, 2 * r->rows);
    uint64_t state = (uint64_t)r->seed << 32;
    puts("label\tI1\tI2\tC1\tC2\tC3");
    for (int64_t i = 0; i < r->rows; i++)
        print_row(users[i], items[i], &tags[2 * i], &state);
}
