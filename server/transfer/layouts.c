/* Each trainer's rule rests on the order in which its source writes. A judgement starts as finished, and each
 * finding can only lower it. */
#include "server/transfer/layouts.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/transfer/folder.h"
#include "server/transfer/saved_file.h"
#include "tarn/base/json.h"
#include "tarn/base/text.h"

#define ENTRIES_MAX 2000000                    /* in one folder; no manifest holds as many */
#define METADATA_BYTES_MAX (256 * 1024 * 1024) /* what lies beyond is not checked */
#define PICKLE_BYTES_MAX (32 * 1024 * 1024)
#define POINTER_BYTES_MAX 255
#define CLOCK_SKEW_NS INT64_C(5000000000) /* between the nodes that write to a shared file system */

/* Patterns are fnmatch's, with FNM_EXTMATCH. */
#define NUMBER "+([0-9])"
#define TEMPORARY \
    "@(tmp[-_.]*|*[-_.]tmp?(.*)|*.@(temp|part|partial|partial_save|pending)?(.*)|*.orbax-checkpoint-tmp*)"
#define SINGLE_FILE \
    "*.@(pt|pth|ckpt|safetensors|pth.tar|pt.tar|bin|pkl|npz|msgpack|keras|h5|nemo|gguf|pdparams)"
#define DCP_SHARD "__" NUMBER "_" NUMBER ".distcp"
#define HF_WEIGHTS "@(model|pytorch_model|adapter_model)?(-" NUMBER "-of-" NUMBER ").@(safetensors|bin)"
#define HF_FSDP_WEIGHTS "pytorch_model_fsdp*"
#define HF_OPTIMIZER "@(optimizer.@(pt|bin)*|optimizer_" NUMBER "*|rank*-optimizer.pt)"
#define HF_RANDOM_STATE "rng_state?(_" NUMBER ").pth"
#define HF_FILE                                                              \
    "@(" HF_WEIGHTS "|" HF_FSDP_WEIGHTS "|" HF_OPTIMIZER "|" HF_RANDOM_STATE \
    "|scheduler.pt|scaler.pt|training_args.bin)"
#define DEEPSPEED_MODEL "*mp_rank_*_model_states.pt"
#define DEEPSPEED_OPTIMIZER "*zero_pp_rank_*_optim_states.pt"
#define MEGATRON_POINTER "latest_checkpointed_iteration.txt"

struct entry {
    const char *name, *path; /* the path starts at the parent */
    struct file_state state;
};

struct listing {
    const char *path;
    VECTOR(struct entry) entries; /* by name */
};

struct judge {
    struct arena arena;
    const struct descriptor *parent;
    const char *name;
    bool is_share;
    int64_t skew_ns;
    struct layout *layout;
    struct error failure; /* the first; the judgement goes on, and is then thrown away */
};

static void judge_release(struct judge *judge)
{
    arena_release(&judge->arena);
}

static bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

static void keep_failure(struct judge *judge, const struct error *err)
{
    if (judge->failure.code == 0)
        judge->failure = *err;
}

PRINTF_LIKE(3, 4) static void lower(struct judge *judge, enum layout_state state, const char *format, ...)
{
    va_list arguments;

    if (state >= judge->layout->state)
        return;
    judge->layout->state = state;
    va_start(arguments, format);
    vsnprintf(judge->layout->reason, sizeof judge->layout->reason, format, arguments);
    va_end(arguments);
}

static struct entry examine(struct judge *judge, const char *path)
{
    struct entry entry = {path_leaf(path), path, {0}};
    struct error err;

    if (file_state_at(judge->parent->fd, path, true, &entry.state, &err) < 0)
        keep_failure(judge, &err);
    return entry;
}

struct lister {
    struct judge *judge;
    struct listing *listing;
};

static int take_entry(void *context, int fd, const char *name, struct error *err)
{
    const struct lister *lister = context;
    struct arena *arena = &lister->judge->arena;

    (void)fd;
    if (lister->listing->entries.count == ENTRIES_MAX)
        return error_set(err, ERR_TOO_LARGE, "'%s' has more than %d entries", lister->listing->path,
                         ENTRIES_MAX);
    struct entry entry = examine(lister->judge, arena_printf(arena, "%s/%s", lister->listing->path, name));
    if (entry.state.kind == FILE_REGULAR || entry.state.kind == FILE_FOLDER)
        *ARENA_PUSH(arena, &lister->listing->entries) = entry;
    return 0;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

/* What is no folder is empty. */
static struct listing list(struct judge *judge, const struct entry *folder)
{
    struct listing listing = {.path = folder->path};
    struct error err;

    if (folder->state.kind == FILE_FOLDER &&
        folder_each(judge->parent, arena_printf(&judge->arena, "%s/.", folder->path), take_entry,
                    &(struct lister){judge, &listing}, &err) < 0)
        keep_failure(judge, &err);
    if (listing.entries.count > 1)
        qsort(listing.entries.items, listing.entries.count, sizeof(struct entry), compare_entries);
    return listing;
}

static const struct entry *named(const struct listing *in, const char *name)
{
    return in->entries.count == 0 ? NULL
                                  : bsearch(&(struct entry){.name = name}, in->entries.items,
                                            in->entries.count, sizeof(struct entry), compare_entries);
}

static const struct entry *next_match(const struct listing *in, const char *pattern,
                                      const struct entry *after)
{
    for (size_t i = after ? (size_t)(after - in->entries.items) + 1 : 0; i < in->entries.count; i++)
        if (matches(pattern, in->entries.items[i].name))
            return &in->entries.items[i];
    return NULL;
}

#define EACH_MATCH(each, in, pattern) \
    for (const struct entry *(each) = NULL; ((each) = next_match(in, pattern, each));)

static bool has(const struct listing *in, const char *pattern)
{
    return next_match(in, pattern, NULL) != NULL;
}

static const struct entry *require(struct judge *judge, const struct listing *in, const char *name)
{
    const struct entry *entry = named(in, name);

    if (!entry)
        lower(judge, LAYOUT_UNFINISHED, "'%s/%s' is missing", in->path, name);
    return entry;
}

static struct slice read_start(struct judge *judge, const struct entry *file, size_t bytes_max,
                               const char *last_word)
{
    SCOPED(buffer) bytes = {0};
    struct error err;

    if (file && file->state.kind == FILE_REGULAR &&
        saved_file_read(judge->parent->fd, file->path, bytes_max, last_word, &bytes, &err) < 0)
        keep_failure(judge, &err);
    return arena_copy(&judge->arena, buffer_slice(&bytes));
}

static const char *read_pointer(struct judge *judge, const struct entry *file)
{
    return arena_string(&judge->arena, slice_trim(read_start(judge, file, POINTER_BYTES_MAX, NULL)));
}

static json_t *read_json(struct judge *judge, const struct entry *file)
{
    struct slice text = read_start(judge, file, METADATA_BYTES_MAX, NULL);

    return json_loadb((const char *)text.data, text.size, 0, NULL);
}

/* Returns whether the file proves that it is whole. */
static bool check_end(struct judge *judge, const struct entry *file)
{
    struct error err;

    if (!file || file->state.kind != FILE_REGULAR)
        return false;
    int end = saved_file_check_end(judge->parent->fd, file->path, &err);
    if (end < 0)
        keep_failure(judge, &err);
    if (end == SAVED_FILE_TORN) {
        judge->layout->has_torn_file = true;
        lower(judge, LAYOUT_UNFINISHED, "'%s' is cut short", file->path);
    }
    return end == SAVED_FILE_WHOLE;
}

/* A save under an old name leaves the old marker in place while it overwrites the files. Those were born
 * before the marker and changed after it. In a copy of a folder, a file that is newer than the marker was
 * also born after it. */
static void check_not_rewritten(struct judge *judge, const struct entry *file, const struct entry *marker)
{
    if (marker && file->state.kind == FILE_REGULAR && file->state.born_ns < marker->state.modified_ns &&
        marker->state.modified_ns + judge->skew_ns < file->state.modified_ns)
        lower(judge, LAYOUT_UNFINISHED, "'%s' was written again after '%s'", file->path, marker->path);
}

/* For the files that the trainer finishes before `marker`, which may be NULL. Returns the latest time. */
static int64_t check_files(struct judge *judge, const struct listing *in, const char *pattern,
                           const struct entry *marker)
{
    int64_t newest_ns = 0;

    EACH_MATCH (file, in, pattern) {
        check_end(judge, file);
        check_not_rewritten(judge, file, marker);
        newest_ns = MAX(newest_ns, file->state.modified_ns);
    }
    return newest_ns;
}

static const struct entry *take_marker(struct judge *judge, const struct listing *in, const char *name)
{
    const struct entry *marker = require(judge, in, name);

    judge->layout->marker = name;
    if (marker)
        judge->layout->saved_ns = marker->state.modified_ns;
    return marker;
}

/* torch.distributed.checkpoint renames the metadata into place once all ranks have written. It is a pickle
 * that names each shard in use; a rank with nothing to write leaves an empty one. Returns the pickle. */
static struct slice check_dcp(struct judge *judge, const struct listing *in, const char *metadata_name)
{
    const struct entry *marker = require(judge, in, metadata_name);
    struct slice pickle = read_start(judge, marker, METADATA_BYTES_MAX, NULL), rest = pickle;

    if (slice_starts_with(pickle, SLICE("\x80\x04\x95")) && pickle.size < METADATA_BYTES_MAX &&
        !slice_ends_with(pickle, SLICE(".")))
        lower(judge, LAYOUT_UNFINISHED, "'%s/%s' is cut short", in->path, metadata_name);
    for (size_t at; slice_find(rest, SLICE(".distcp"), &at); rest = slice_skip(rest, at + 1)) {
        size_t start = at;

        while (start > 0 && (isdigit(rest.data[start - 1]) || rest.data[start - 1] == '_'))
            start--;
        const char *name = arena_printf(&judge->arena, "%.*s.distcp", (int)(at - start), rest.data + start);
        if (!matches(DCP_SHARD, name) || (judge->is_share && !named(in, name)))
            continue;
        const struct entry *shard = require(judge, in, name);
        if (shard && shard->state.size == 0)
            check_end(judge, shard);
    }
    EACH_MATCH (shard, in, strcmp(metadata_name, ".metadata") == 0 ? "*.distcp" : "") {
        if (shard->state.size > 0)
            check_end(judge, shard);
        check_not_rewritten(judge, shard, marker);
    }
    return pickle;
}

/* Lightning's sharded strategies add meta.pt afterwards, and call the optimizers "optimizer_0" and so on. */
static void judge_dcp(struct judge *judge, const struct listing *in)
{
    struct slice pickle = check_dcp(judge, in, ".metadata");
    bool is_ckpt = matches("*.ckpt", judge->name);
    size_t at;

    judge->layout->trainer = "torch.distributed.checkpoint";
    take_marker(judge, in, ".metadata");
    if (named(in, "meta.pt") || (is_ckpt && slice_find(pickle, SLICE("optimizer_0."), &at))) {
        judge->layout->trainer = "Lightning";
        check_end(judge, require(judge, in, "meta.pt"));
    }
}

/* Without collectives each rank writes metadata of its own, and nothing says how many ranks there are. */
static void judge_dcp_by_rank(struct judge *judge, const struct listing *in)
{
    judge->layout->trainer = "torch.distributed.checkpoint";
    EACH_MATCH (shard, in, DCP_SHARD) {
        check_dcp(judge, in,
                  arena_printf(&judge->arena, "__%lu.metadata", strtoul(shard->name + 2, NULL, 10)));
        if (shard->state.size > 0)
            check_end(judge, shard);
        judge->layout->saved_ns = MAX(judge->layout->saved_ns, shard->state.modified_ns);
    }
    lower(judge, LAYOUT_UNPROVEN, "nothing says how many ranks write to it");
}

/* The folder of one tag. The model's states name the number of ranks, and have no optimizer where ZeRO gives
 * each rank a file for it. Returns whether those files could be counted. */
static bool check_deepspeed_tag(struct judge *judge, const struct listing *in, const struct entry *pointer)
{
    const struct entry *model = next_match(in, DEEPSPEED_MODEL, NULL);
    struct slice pickle = read_start(judge, model, PICKLE_BYTES_MAX, "mp_world_size");
    int64_t ranks = saved_file_pickled_value(pickle, "dp_world_size"), models = 0, optimizers = 0;

    judge->layout->saved_ns = check_files(judge, in, "*_states.pt", NULL);
    /* Older releases write the pointer as soon as rank 0 has finished, so only its file must be older. */
    if (model)
        check_not_rewritten(judge, model, pointer);
    else
        lower(judge, LAYOUT_UNFINISHED, "'%s' has no model states", in->path);
    EACH_MATCH (file, in, "?(zero_pp_rank_0_)mp_rank_*_model_states.pt")
        models++;
    EACH_MATCH (file, in, DEEPSPEED_OPTIMIZER) {
        const char *rank = strstr(file->name, "zero_pp");
        int length = (int)(strlen(rank) - strlen("optim_states.pt"));

        optimizers++;
        if (model && matches("zero_pp*", model->name))
            require(judge, in, arena_printf(&judge->arena, "%.*smodel_states.pt", length, rank));
    }
    if (judge->is_share || ranks < 1)
        return false;
    if (saved_file_pickled_value(pickle, "optimizer") == PICKLE_NONE && (optimizers > 0 || !pointer) &&
        optimizers < ranks * MAX(models, 1))
        lower(judge, LAYOUT_UNFINISHED, "'%s' lacks the optimizer states of some ranks", in->path);
    return true;
}

/* A folder that holds a tag's folder and "latest", which names it and is written last. */
static void check_deepspeed_save(struct judge *judge, const struct listing *in)
{
    const struct entry *pointer = require(judge, in, "latest");
    const struct entry *tag = pointer ? require(judge, in, read_pointer(judge, pointer)) : NULL;

    if (tag) {
        struct listing inner = list(judge, tag);

        check_deepspeed_tag(judge, &inner, pointer);
    }
}

static bool holds_deepspeed_tag(struct judge *judge, const struct listing *in)
{
    const struct entry *tag = named(in, read_pointer(judge, named(in, "latest")));
    struct listing inner = tag ? list(judge, tag) : (struct listing){0};

    return has(&inner, "*_states.pt") || named(in, "zero_to_fp32.py");
}

static void set_pointer(struct judge *judge, const char *pointer, const char *text)
{
    judge->layout->pointer = pointer;
    snprintf(judge->layout->pointer_text, sizeof judge->layout->pointer_text, "%s", text);
}

/* "latest" vouches for the tag that it names. A tag that it has passed must speak for itself. */
static void judge_deepspeed_tag(struct judge *judge, const struct listing *in)
{
    const struct entry pointer = examine(judge, "latest");
    const char *latest = read_pointer(judge, &pointer);
    bool is_latest = strcmp(latest, judge->name) == 0;
    bool was_counted = check_deepspeed_tag(judge, in, is_latest ? &pointer : NULL);
    size_t stem = strcspn(latest, "0123456789");
    bool is_series = latest[stem] && strncmp(latest, judge->name, stem) == 0;

    judge->layout->trainer = "DeepSpeed";
    set_pointer(judge, "latest", judge->name);
    if (is_latest || (is_series ? strverscmp(latest, judge->name) > 0
                                : *latest && pointer.state.modified_ns > judge->layout->saved_ns))
        return;
    lower(judge, was_counted && pointer.state.kind == FILE_ABSENT ? LAYOUT_UNPROVEN : LAYOUT_UNFINISHED,
          "'latest' does not name it");
}

/* The pointer is written last. The distributed formats end with metadata.json before that. */
static void judge_megatron(struct judge *judge, const struct listing *in)
{
    const struct entry pointer = examine(judge, MEGATRON_POINTER);
    const char *latest = read_pointer(judge, &pointer), *own = judge->name;
    bool is_distributed = has(in, "@(.metadata|*.distcp|common.pt|metadata.json)");

    if (matches("iter_*", own))
        own = arena_printf(&judge->arena, "%llu", strtoull(own + strlen("iter_"), NULL, 10));
    bool is_latest = strcmp(latest, own) == 0;
    judge->layout->trainer = "Megatron";
    set_pointer(judge, MEGATRON_POINTER, own);
    EACH_MATCH (folder, in, "mp_rank_*") {
        struct listing inner = list(judge, folder);
        int64_t newest_ns = check_files(judge, &inner, "*.pt", is_latest ? &pointer : NULL);

        judge->layout->saved_ns = MAX(judge->layout->saved_ns, newest_ns);
        if (!is_distributed && !has(&inner, "model_*rng.pt"))
            require(judge, &inner, "model_optim_rng.pt");
    }
    if (has(in, "@(.metadata|*.distcp)")) {
        check_dcp(judge, in, ".metadata");
        take_marker(judge, in, ".metadata");
    }
    if (has(in, "@(common.pt|metadata.json)")) {
        check_end(judge, named(in, "common.pt"));
        check_end(judge, take_marker(judge, in, "metadata.json"));
    }
    if (!is_distributed && !has(in, "mp_rank_00*"))
        require(judge, in, "mp_rank_00");
    if (pointer.state.kind == FILE_ABSENT
            ? !is_distributed
            : !is_latest &&
                  !(matches(NUMBER, latest) && (strverscmp(latest, own) > 0 || !matches(NUMBER, own))))
        lower(judge, LAYOUT_UNFINISHED, "'" MEGATRON_POINTER "' has not reached it");
}

static void check_hf_weights(struct judge *judge, const struct listing *in)
{
    EACH_MATCH (file, in, "@(model.safetensors|pytorch_model.bin).index.json") {
        json_t *index = read_json(judge, file), *shard;
        const char *tensor;

        check_end(judge, file);
        json_object_foreach(json_object_get(index, "weight_map"), tensor, shard) if (json_is_string(shard))
            require(judge, in, json_string_value(shard));
        json_decref(index);
    }
    if (has(in, "@(model|pytorch_model)-" NUMBER "-of-*") && !has(in, "*.index.json"))
        lower(judge, LAYOUT_UNFINISHED, "the index of its weights is missing");
    /* With several adapters, each has a folder. */
    bool has_weights = has(in, "@(" HF_WEIGHTS "|" HF_FSDP_WEIGHTS "|latest)");
    EACH_MATCH (folder, in, has_weights ? "" : "*") {
        struct listing inner = list(judge, folder);

        has_weights |= has(&inner, "@(" HF_WEIGHTS "|*.safetensors)");
    }
    if (!has_weights)
        lower(judge, LAYOUT_UNFINISHED, "it has no weights");
}

/* Rank 0 writes trainer_state.json last, but does not wait for the other ranks' random states. */
static void judge_hf(struct judge *judge, const struct listing *in)
{
    const struct entry *marker = take_marker(judge, in, "trainer_state.json");
    struct slice arguments = read_start(judge, named(in, "training_args.bin"), PICKLE_BYTES_MAX, NULL);
    int64_t ranks = saved_file_pickled_value(arguments, "num_processes");
    bool has_deepspeed = has(in, "@(latest|global_step" NUMBER ")");

    judge->layout->trainer = "Hugging Face Trainer";
    check_end(judge, marker);
    if (named(in, "checkpoint-is-incomplete.txt"))
        lower(judge, LAYOUT_UNFINISHED, "it holds 'checkpoint-is-incomplete.txt'");
    EACH_MATCH (file, in, HF_FILE) {
        struct listing inner = list(judge, file);

        check_end(judge, file);
        if (!matches("@(rng_state_*|*rank*)", file->name))
            check_not_rewritten(judge, file, marker);
        if (file->state.kind == FILE_FOLDER)
            check_dcp(judge, &inner, ".metadata");
        EACH_MATCH (shard, &inner, DCP_SHARD)
            ranks = MAX(ranks, (int64_t)MIN(strtoul(shard->name + 2, NULL, 10), ENTRIES_MAX) + 1);
    }
    check_hf_weights(judge, in);
    if (has_deepspeed)
        check_deepspeed_save(judge, in);
    judge->layout->saved_ns = marker ? marker->state.modified_ns : 0;

    bool is_resumable = saved_file_pickled_value(arguments, "save_only_model") == 0;
    if ((is_resumable || has(in, "@(scheduler.pt|" HF_RANDOM_STATE ")")) && !has_deepspeed &&
        !has(in, HF_OPTIMIZER))
        require(judge, in, "optimizer.pt");
    if (is_resumable && !has_deepspeed)
        require(judge, in, "scheduler.pt");
    if (is_resumable && !has(in, HF_RANDOM_STATE))
        lower(judge, LAYOUT_UNFINISHED, "it has no random state");
    for (int64_t rank = 0; rank < ranks && !judge->is_share && (rank > 0 || has(in, "rng_state_*")); rank++)
        require(judge, in, arena_printf(&judge->arena, "rng_state_%lld.pth", (long long)rank));
    if (!named(in, "training_args.bin") && !has(in, HF_FSDP_WEIGHTS))
        lower(judge, LAYOUT_UNPROVEN, "it has no 'training_args.bin' to say what belongs in it");
}

/* Orbax renames a finished folder into place. Where it cannot, the folder has its name from the start, and
 * gets the time of its commit and commit_success.txt last. */
static void judge_orbax(struct judge *judge, const struct listing *in)
{
    const char *name = named(in, "_CHECKPOINT_METADATA") ? "_CHECKPOINT_METADATA"
                       : named(in, "commit_success.txt") ? "commit_success.txt"
                                                         : "_METADATA";
    json_t *metadata = read_json(judge, take_marker(judge, in, name)), *handler;
    const char *item;

    judge->layout->trainer = "Orbax";
    if (strcmp(name, "_CHECKPOINT_METADATA") == 0 && !named(in, "commit_success.txt") &&
        (!metadata || json_is_null(json_object_get(metadata, "commit_timestamp_nsecs"))))
        lower(judge, LAYOUT_UNFINISHED, "it has not been committed");
    json_object_foreach(json_object_get(metadata, "item_handlers"), item, handler) require(judge, in, item);
    json_decref(metadata);
    EACH_MATCH (part, in, "*.orbax-checkpoint-tmp*")
        lower(judge, LAYOUT_UNFINISHED, "'%s' has a temporary name", part->path);
}

/* Scripts often save the model and the optimizer to a folder each. A folder with a number in its name is more
 * likely a checkpoint of its own, in a run's folder. */
static void judge_parts(struct judge *judge, const struct listing *in)
{
    EACH_MATCH (folder, in, "+([!0-9])") {
        struct listing inner = list(judge, folder);

        if (!has(&inner, "@(.metadata|" DCP_SHARD ")"))
            continue;
        const struct entry *marker = named(&inner, ".metadata");
        judge->layout->trainer = "torch.distributed.checkpoint";
        judge->layout->saved_ns = MAX(judge->layout->saved_ns, marker ? marker->state.modified_ns : 0);
        check_dcp(judge, &inner, ".metadata");
    }
    if (judge->layout->trainer)
        lower(judge, LAYOUT_UNPROVEN, "nothing says how many parts it has");
    else
        lower(judge, LAYOUT_UNKNOWN, "it has the layout of no trainer that tarn knows");
}

static void judge_folder(struct judge *judge, const struct listing *in)
{
    if (matches("@(iter_" NUMBER "|release)", judge->name) && !has(in, "*_states.pt") &&
        (has(in, "@(mp_rank_*|common.pt)") || (has(in, "*.distcp") && named(in, "metadata.json")) ||
         examine(judge, MEGATRON_POINTER).state.kind != FILE_ABSENT)) {
        judge_megatron(judge, in);
    } else if (has(in, "__" NUMBER ".metadata") && !named(in, ".metadata")) {
        judge_dcp_by_rank(judge, in);
    } else if (has(in, "@(.metadata|.metadata.tmp|" DCP_SHARD ")")) {
        judge_dcp(judge, in);
    } else if (has(in, "@(trainer_state.json|training_args.bin|checkpoint-is-incomplete.txt)") ||
               (matches("checkpoint-" NUMBER, judge->name) && has(in, HF_FILE))) {
        judge_hf(judge, in);
    } else if (has(in, "@(_CHECKPOINT_METADATA|_METADATA|commit_success.txt)")) {
        judge_orbax(judge, in);
    } else if (has(in, "@(" DEEPSPEED_MODEL "|" DEEPSPEED_OPTIMIZER ")")) {
        judge_deepspeed_tag(judge, in);
    } else if (holds_deepspeed_tag(judge, in)) {
        judge->layout->trainer = "DeepSpeed";
        check_deepspeed_save(judge, in);
        take_marker(judge, in, "latest");
    } else {
        judge_parts(judge, in);
    }
}

static void judge_file(struct judge *judge, const struct entry *file)
{
    if (!matches(SINGLE_FILE, file->name)) {
        lower(judge, LAYOUT_NONE, "its name is not that of a checkpoint");
        return;
    }
    /* The Trainer leaves its final model beside its checkpoints. No piece of that may become the latest. */
    if (matches(HF_FILE, file->name) && (matches("@(training_args.bin|*-of-*)", file->name) ||
                                         examine(judge, "config.json").state.kind != FILE_ABSENT ||
                                         examine(judge, "adapter_config.json").state.kind != FILE_ABSENT ||
                                         examine(judge, "training_args.bin").state.kind != FILE_ABSENT)) {
        lower(judge, LAYOUT_UNKNOWN, "it is only one file of a saved model");
        return;
    }
    judge->layout->trainer = "single file";
    judge->layout->saved_ns = file->state.modified_ns;
    if (!check_end(judge, file))
        lower(judge, LAYOUT_UNPROVEN, "its format does not show where it ends");
}

int layout_judge(const struct descriptor *parent, const char *name, bool is_share, struct layout *out,
                 struct error *err)
{
    struct layout layout = {.state = LAYOUT_FINISHED};
    SCOPED(judge) judge = {.parent = parent, .name = name, .is_share = is_share, .layout = &layout};
    struct entry entry = {name, name, {0}};

    if (file_state_at(parent->fd, name, false, &entry.state, err) < 0)
        return err->code;
    judge.skew_ns = folder_medium(parent) == MEDIUM_OTHER ? CLOCK_SKEW_NS : 0;
    layout.is_file = entry.state.kind == FILE_REGULAR;
    /* A link such as "latest" would only repeat a checkpoint, and what is hidden is someone's work in
     * progress. */
    if (name[0] == '.' || (!layout.is_file && entry.state.kind != FILE_FOLDER)) {
        lower(&judge, LAYOUT_NONE, "it is hidden, or neither a file nor a folder");
    } else if (layout.is_file) {
        judge_file(&judge, &entry);
    } else {
        struct listing listing = list(&judge, &entry);

        judge_folder(&judge, &listing);
    }
    if (matches(TEMPORARY, name))
        lower(&judge, LAYOUT_UNFINISHED, "its name is a temporary one");
    if (judge.failure.code < 0) {
        *err = judge.failure;
        return err->code;
    }
    if (layout.saved_ns == 0)
        layout.saved_ns = entry.state.modified_ns;
    *out = layout;
    return 0;
}
