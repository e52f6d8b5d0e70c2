/* Each trainer's rule rests on the order in which its source writes. */
#include "tools/transfer/checkpoint/layouts.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/json.h"
#include "tools/transfer/checkpoint/inspection.h"
#include "tools/transfer/checkpoint/saved_file.h"
#include "tools/transfer/copy/folder.h"

#define METADATA_BYTES_MAX (256 * 1024 * 1024) /* what lies beyond is not checked */
#define PICKLE_BYTES_MAX (32 * 1024 * 1024)
#define POINTER_BYTES_MAX 255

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

static const char *read_pointer(struct inspection *inspection, const struct entry *file)
{
    return arena_string(&inspection->arena,
                        slice_trim(inspection_read(inspection, file, POINTER_BYTES_MAX, NULL)));
}

static json_t *read_json(struct inspection *inspection, const struct entry *file)
{
    struct slice text = inspection_read(inspection, file, METADATA_BYTES_MAX, NULL);

    return json_loadb((const char *)text.data, text.size, 0, NULL);
}

/* For the files that the trainer finishes before `marker`, which may be NULL. Returns the latest time. */
static int64_t check_files(struct inspection *inspection, const struct listing *in, const char *pattern,
                           const struct entry *marker)
{
    int64_t newest_ns = 0;

    EACH_MATCH (file, in, pattern) {
        inspection_check_end(inspection, file);
        inspection_check_not_rewritten(inspection, file, marker);
        newest_ns = MAX(newest_ns, file->state.modified_ns);
    }
    return newest_ns;
}

static const struct entry *take_marker(struct inspection *inspection, const struct listing *in,
                                       const char *name)
{
    const struct entry *marker = inspection_require(inspection, in, name);

    inspection->layout->marker = name;
    if (marker)
        inspection->layout->saved_ns = marker->state.modified_ns;
    return marker;
}

/* The metadata is a pickle that names each shard in use. Returns it. */
static struct slice check_dcp_metadata(struct inspection *inspection, const struct listing *in,
                                       const char *metadata_name)
{
    struct slice pickle = inspection_read(inspection, inspection_require(inspection, in, metadata_name),
                                          METADATA_BYTES_MAX, NULL);
    bool is_framed = pickle.size > 2 && pickle.data[0] == 0x80 && pickle.data[2] == 0x95;
    struct slice rest = pickle;

    if (is_framed && pickle.size < METADATA_BYTES_MAX && !slice_ends_with(pickle, SLICE(".")))
        inspection_lower(inspection, LAYOUT_UNFINISHED, "'%s/%s' is cut short", in->path, metadata_name);
    for (size_t at; slice_find(rest, SLICE(".distcp"), &at); rest = slice_skip(rest, at + 1)) {
        size_t start = at;

        while (start > 0 && (isdigit(rest.data[start - 1]) || rest.data[start - 1] == '_'))
            start--;
        const char *name =
            arena_printf(&inspection->arena, "%.*s.distcp", (int)(at - start), rest.data + start);
        if (!name_matches(DCP_SHARD, name) || (inspection->is_share && !listing_find(in, name)))
            continue;
        const struct entry *shard = inspection_require(inspection, in, name);
        if (shard && shard->state.size == 0)
            inspection_check_end(inspection, shard);
    }
    return pickle;
}

/* torch.distributed.checkpoint renames .metadata into place once all ranks have written. A rank with nothing
 * to write leaves an empty shard. */
static struct slice check_dcp(struct inspection *inspection, const struct listing *in)
{
    struct slice pickle = check_dcp_metadata(inspection, in, ".metadata");

    EACH_MATCH (shard, in, "*.distcp") {
        if (shard->state.size > 0)
            inspection_check_end(inspection, shard);
        inspection_check_not_rewritten(inspection, shard, listing_find(in, ".metadata"));
    }
    return pickle;
}

/* Lightning's sharded strategies add meta.pt afterwards, and call the optimizers "optimizer_0" and so on. */
static void recognise_dcp(struct inspection *inspection, const struct listing *in)
{
    struct slice pickle = check_dcp(inspection, in);
    bool is_ckpt = name_matches("*.ckpt", inspection->name);
    size_t at;

    inspection->layout->trainer = "torch.distributed.checkpoint";
    take_marker(inspection, in, ".metadata");
    if (listing_find(in, "meta.pt") || (is_ckpt && slice_find(pickle, SLICE("optimizer_0."), &at))) {
        inspection->layout->trainer = "Lightning";
        inspection_check_end(inspection, inspection_require(inspection, in, "meta.pt"));
    }
}

/* Without collectives each rank writes metadata of its own, and nothing says how many ranks there are. */
static void recognise_dcp_by_rank(struct inspection *inspection, const struct listing *in)
{
    inspection->layout->trainer = "torch.distributed.checkpoint";
    EACH_MATCH (shard, in, DCP_SHARD) {
        check_dcp_metadata(
            inspection, in,
            arena_printf(&inspection->arena, "__%lu.metadata", strtoul(shard->name + 2, NULL, 10)));
        if (shard->state.size > 0)
            inspection_check_end(inspection, shard);
        inspection->layout->saved_ns = MAX(inspection->layout->saved_ns, shard->state.modified_ns);
    }
    inspection_lower(inspection, LAYOUT_UNMARKED, "nothing says how many ranks write to it");
}

/* The folder of one tag. The model's states name the number of ranks, and have no optimizer where ZeRO gives
 * each rank a file for it. Returns whether those files could be counted. */
static bool check_deepspeed_tag(struct inspection *inspection, const struct listing *in,
                                const struct entry *pointer)
{
    const struct entry *model = listing_next(in, DEEPSPEED_MODEL, NULL);
    struct slice pickle = inspection_read(inspection, model, PICKLE_BYTES_MAX, "mp_world_size");
    int64_t ranks = saved_file_pickled_value(pickle, "dp_world_size"), models = 0, optimizers = 0;

    inspection->layout->saved_ns = check_files(inspection, in, "*_states.pt", NULL);
    /* Older releases write the pointer as soon as rank 0 has finished, so only its file must be older. */
    if (model)
        inspection_check_not_rewritten(inspection, model, pointer);
    else
        inspection_lower(inspection, LAYOUT_UNFINISHED, "'%s' has no model states", in->path);
    EACH_MATCH (file, in, "?(zero_pp_rank_0_)mp_rank_*_model_states.pt")
        models++;
    EACH_MATCH (file, in, DEEPSPEED_OPTIMIZER) {
        const char *rank = strstr(file->name, "zero_pp");
        int length = (int)(strlen(rank) - strlen("optim_states.pt"));

        optimizers++;
        if (model && name_matches("zero_pp*", model->name))
            inspection_require(inspection, in,
                               arena_printf(&inspection->arena, "%.*smodel_states.pt", length, rank));
    }
    if (inspection->is_share || ranks < 1)
        return false;
    if (saved_file_pickled_value(pickle, "optimizer") == PICKLE_NONE && (optimizers > 0 || !pointer) &&
        optimizers < ranks * MAX(models, 1))
        inspection_lower(inspection, LAYOUT_UNFINISHED, "'%s' lacks the optimizer states of some ranks",
                         in->path);
    return true;
}

/* A folder that holds a tag's folder and "latest", which names it and is written last. */
static void check_deepspeed_save(struct inspection *inspection, const struct listing *in)
{
    const struct entry *pointer = inspection_require(inspection, in, "latest");
    const struct entry *tag =
        pointer ? inspection_require(inspection, in, read_pointer(inspection, pointer)) : NULL;

    if (tag) {
        struct listing inner = inspection_list(inspection, tag);

        check_deepspeed_tag(inspection, &inner, pointer);
    }
}

static bool holds_deepspeed_tag(struct inspection *inspection, const struct listing *in)
{
    const struct entry *tag = listing_find(in, read_pointer(inspection, listing_find(in, "latest")));
    struct listing inner = tag ? inspection_list(inspection, tag) : (struct listing){0};

    return listing_has(&inner, "*_states.pt") || listing_find(in, "zero_to_fp32.py");
}

static void set_pointer(struct inspection *inspection, const char *pointer, const char *text)
{
    inspection->layout->pointer = pointer;
    snprintf(inspection->layout->pointer_text, sizeof inspection->layout->pointer_text, "%s", text);
}

/* "latest" vouches for the tag that it names. A tag that it has passed must speak for itself. */
static void recognise_deepspeed_tag(struct inspection *inspection, const struct listing *in)
{
    const struct entry pointer = inspection_examine(inspection, "latest");
    const char *latest = read_pointer(inspection, &pointer);
    bool is_latest = strcmp(latest, inspection->name) == 0;
    bool was_counted = check_deepspeed_tag(inspection, in, is_latest ? &pointer : NULL);
    size_t stem = strcspn(latest, "0123456789");
    bool is_series = latest[stem] && strncmp(latest, inspection->name, stem) == 0;

    inspection->layout->trainer = "DeepSpeed";
    set_pointer(inspection, "latest", inspection->name);
    if (is_latest || (is_series ? strverscmp(latest, inspection->name) > 0
                                : *latest && pointer.state.modified_ns > inspection->layout->saved_ns))
        return;
    inspection_lower(inspection,
                     was_counted && pointer.state.kind == FILE_ABSENT ? LAYOUT_UNMARKED : LAYOUT_UNFINISHED,
                     "'latest' does not name it");
}

/* The pointer is written last. The distributed formats end with metadata.json before that. */
static void recognise_megatron(struct inspection *inspection, const struct listing *in)
{
    const struct entry pointer = inspection_examine(inspection, MEGATRON_POINTER);
    const char *latest = read_pointer(inspection, &pointer), *own = inspection->name;
    bool is_distributed = listing_has(in, "@(.metadata|*.distcp|common.pt|metadata.json)");

    if (name_matches("iter_*", own))
        own = arena_printf(&inspection->arena, "%llu", strtoull(own + strlen("iter_"), NULL, 10));
    bool is_latest = strcmp(latest, own) == 0;
    inspection->layout->trainer = "Megatron";
    set_pointer(inspection, MEGATRON_POINTER, own);
    EACH_MATCH (folder, in, "mp_rank_*") {
        struct listing inner = inspection_list(inspection, folder);
        int64_t newest_ns = check_files(inspection, &inner, "*.pt", is_latest ? &pointer : NULL);

        inspection->layout->saved_ns = MAX(inspection->layout->saved_ns, newest_ns);
        if (!is_distributed && !listing_has(&inner, "model_*rng.pt"))
            inspection_require(inspection, &inner, "model_optim_rng.pt");
    }
    if (listing_has(in, "@(.metadata|*.distcp)")) {
        check_dcp(inspection, in);
        take_marker(inspection, in, ".metadata");
    }
    if (listing_has(in, "@(common.pt|metadata.json)")) {
        inspection_check_end(inspection, listing_find(in, "common.pt"));
        inspection_check_end(inspection, take_marker(inspection, in, "metadata.json"));
    }
    if (!is_distributed && !listing_has(in, "mp_rank_00*"))
        inspection_require(inspection, in, "mp_rank_00");
    bool is_passed =
        name_matches(NUMBER, latest) && (!name_matches(NUMBER, own) || strverscmp(latest, own) > 0);
    if (pointer.state.kind == FILE_ABSENT ? !is_distributed : !is_latest && !is_passed)
        inspection_lower(inspection, LAYOUT_UNFINISHED, "'" MEGATRON_POINTER "' has not reached it");
}

static void check_hf_weights(struct inspection *inspection, const struct listing *in)
{
    EACH_MATCH (file, in, "@(model.safetensors|pytorch_model.bin).index.json") {
        json_t *index = read_json(inspection, file), *shard;
        const char *tensor;

        inspection_check_end(inspection, file);
        json_object_foreach(json_object_get(index, "weight_map"), tensor, shard) if (json_is_string(shard))
            inspection_require(inspection, in, json_string_value(shard));
        json_decref(index);
    }
    if (listing_has(in, "@(model|pytorch_model)-" NUMBER "-of-*") && !listing_has(in, "*.index.json"))
        inspection_lower(inspection, LAYOUT_UNFINISHED, "the index of its weights is missing");
    if (listing_has(in, "@(" HF_WEIGHTS "|" HF_FSDP_WEIGHTS "|latest)"))
        return;
    /* With several adapters or modules, each has a folder. */
    EACH_MATCH (folder, in, "*") {
        struct listing inner = inspection_list(inspection, folder);

        if (listing_has(&inner, "@(" HF_WEIGHTS "|*.safetensors)"))
            return;
    }
    inspection_lower(inspection, LAYOUT_UNFINISHED, "it has no weights");
}

/* Rank 0 writes trainer_state.json last, but does not wait for the other ranks' random states. */
static void recognise_hf(struct inspection *inspection, const struct listing *in)
{
    const struct entry *marker = take_marker(inspection, in, "trainer_state.json");
    struct slice arguments =
        inspection_read(inspection, listing_find(in, "training_args.bin"), PICKLE_BYTES_MAX, NULL);
    int64_t ranks = saved_file_pickled_value(arguments, "num_processes");
    bool has_deepspeed = listing_has(in, "@(latest|global_step" NUMBER ")");

    inspection->layout->trainer = "Hugging Face Trainer";
    inspection_check_end(inspection, marker);
    if (listing_find(in, "checkpoint-is-incomplete.txt"))
        inspection_lower(inspection, LAYOUT_UNFINISHED, "it holds 'checkpoint-is-incomplete.txt'");
    EACH_MATCH (file, in, HF_FILE) {
        struct listing inner = inspection_list(inspection, file);

        inspection_check_end(inspection, file);
        if (!name_matches("@(rng_state_*|*rank*)", file->name))
            inspection_check_not_rewritten(inspection, file, marker);
        if (file->state.kind == FILE_FOLDER)
            check_dcp(inspection, &inner);
        EACH_MATCH (shard, &inner, DCP_SHARD)
            ranks = MAX(ranks, (int64_t)MIN(strtoul(shard->name + 2, NULL, 10), LISTING_ENTRIES_MAX) + 1);
    }
    check_hf_weights(inspection, in);
    if (has_deepspeed)
        check_deepspeed_save(inspection, in);
    inspection->layout->saved_ns = marker ? marker->state.modified_ns : 0;

    bool is_resumable = saved_file_pickled_value(arguments, "save_only_model") == 0;
    if ((is_resumable || listing_has(in, "@(scheduler.pt|" HF_RANDOM_STATE ")")) && !has_deepspeed &&
        !listing_has(in, HF_OPTIMIZER))
        inspection_require(inspection, in, "optimizer.pt");
    if (is_resumable && !has_deepspeed)
        inspection_require(inspection, in, "scheduler.pt");
    if (is_resumable && !listing_has(in, HF_RANDOM_STATE))
        inspection_lower(inspection, LAYOUT_UNFINISHED, "it has no random state");
    for (int64_t rank = 0;
         rank < ranks && !inspection->is_share && (rank > 0 || listing_has(in, "rng_state_*")); rank++)
        inspection_require(inspection, in,
                           arena_printf(&inspection->arena, "rng_state_%lld.pth", (long long)rank));
    if (!listing_find(in, "training_args.bin") && !listing_has(in, HF_FSDP_WEIGHTS))
        inspection_lower(inspection, LAYOUT_UNMARKED,
                         "it has no 'training_args.bin' to say what belongs in it");
}

/* Orbax renames a finished folder into place. Where it cannot, the folder has its name from the start, and
 * gets the time of its commit and commit_success.txt last. */
static void recognise_orbax(struct inspection *inspection, const struct listing *in)
{
    const char *name = listing_find(in, "_CHECKPOINT_METADATA") ? "_CHECKPOINT_METADATA"
                       : listing_find(in, "commit_success.txt") ? "commit_success.txt"
                                                                : "_METADATA";
    json_t *metadata = read_json(inspection, take_marker(inspection, in, name)), *handler;
    const char *item;

    inspection->layout->trainer = "Orbax";
    if (strcmp(name, "_CHECKPOINT_METADATA") == 0 && !listing_find(in, "commit_success.txt") &&
        (!metadata || json_is_null(json_object_get(metadata, "commit_timestamp_nsecs"))))
        inspection_lower(inspection, LAYOUT_UNFINISHED, "it has not been committed");
    json_object_foreach(json_object_get(metadata, "item_handlers"), item, handler)
        inspection_require(inspection, in, item);
    json_decref(metadata);
    EACH_MATCH (part, in, "*.orbax-checkpoint-tmp*")
        inspection_lower(inspection, LAYOUT_UNFINISHED, "'%s' has a temporary name", part->path);
}

/* Formats that show their end still tell of a crash. An empty file may be a script's own marker. */
static void inspect_unknown(struct inspection *inspection, const struct listing *in)
{
    inspection_lower(inspection, LAYOUT_UNKNOWN, "it has the layout of no trainer that tarn knows");
    EACH_MATCH (file, in, "*.@(pt|pth|ckpt|safetensors|npz|keras)")
        if (file->state.size > 0)
            inspection_check_end(inspection, file);
}

/* Scripts often save the model and the optimizer to a folder each. A folder with a number in its name is more
 * likely a checkpoint of its own, in a run's folder. */
static void recognise_parts(struct inspection *inspection, const struct listing *in)
{
    EACH_MATCH (folder, in, "+([!0-9])") {
        struct listing inner = inspection_list(inspection, folder);

        if (!listing_has(&inner, "@(.metadata|" DCP_SHARD ")"))
            continue;
        const struct entry *marker = listing_find(&inner, ".metadata");
        inspection->layout->trainer = "torch.distributed.checkpoint";
        inspection->layout->saved_ns =
            MAX(inspection->layout->saved_ns, marker ? marker->state.modified_ns : 0);
        check_dcp(inspection, &inner);
    }
    if (inspection->layout->trainer)
        inspection_lower(inspection, LAYOUT_UNMARKED, "nothing says how many parts it has");
    else
        inspect_unknown(inspection, in);
}

static void recognise_folder(struct inspection *inspection, const struct listing *in)
{
    if (name_matches("@(iter_" NUMBER "|release)", inspection->name) && !listing_has(in, "*_states.pt") &&
        (listing_has(in, "@(mp_rank_*|common.pt)") ||
         (listing_has(in, "*.distcp") && listing_find(in, "metadata.json")) ||
         inspection_examine(inspection, MEGATRON_POINTER).state.kind != FILE_ABSENT)) {
        recognise_megatron(inspection, in);
    } else if (listing_has(in, "__" NUMBER ".metadata") && !listing_find(in, ".metadata")) {
        recognise_dcp_by_rank(inspection, in);
    } else if (listing_has(in, "@(.metadata|.metadata.tmp|" DCP_SHARD ")")) {
        recognise_dcp(inspection, in);
    } else if (listing_has(in, "@(trainer_state.json|training_args.bin|checkpoint-is-incomplete.txt)") ||
               (name_matches("checkpoint-" NUMBER, inspection->name) && listing_has(in, HF_FILE))) {
        recognise_hf(inspection, in);
    } else if (listing_has(in, "@(_CHECKPOINT_METADATA|_METADATA|commit_success.txt)")) {
        recognise_orbax(inspection, in);
    } else if (listing_has(in, "@(" DEEPSPEED_MODEL "|" DEEPSPEED_OPTIMIZER ")")) {
        recognise_deepspeed_tag(inspection, in);
    } else if (holds_deepspeed_tag(inspection, in)) {
        inspection->layout->trainer = "DeepSpeed";
        check_deepspeed_save(inspection, in);
        take_marker(inspection, in, "latest");
    } else {
        recognise_parts(inspection, in);
    }
}

static void recognise_file(struct inspection *inspection, const struct entry *file)
{
    if (!name_matches(SINGLE_FILE, file->name)) {
        inspection_lower(inspection, LAYOUT_NONE, "its name is not that of a checkpoint");
        return;
    }
    /* The Trainer leaves its final model beside its checkpoints. No piece of that may become the latest. */
    if (name_matches(HF_FILE, file->name) &&
        (name_matches("@(training_args.bin|*-of-*)", file->name) ||
         inspection_examine(inspection, "config.json").state.kind != FILE_ABSENT ||
         inspection_examine(inspection, "adapter_config.json").state.kind != FILE_ABSENT ||
         inspection_examine(inspection, "training_args.bin").state.kind != FILE_ABSENT)) {
        inspection_lower(inspection, LAYOUT_UNKNOWN, "it is only one file of a saved model");
        return;
    }
    inspection->layout->trainer = "single file";
    inspection->layout->saved_ns = file->state.modified_ns;
    if (!inspection_check_end(inspection, file))
        inspection_lower(inspection, LAYOUT_UNMARKED, "its format does not show where it ends");
}

int layout_inspect(const struct descriptor *parent, const char *name, bool is_share, struct layout *out,
                   struct error *err)
{
    struct layout layout = {.state = LAYOUT_FINISHED};
    SCOPED(inspection) inspection = {.parent = parent, .name = name, .is_share = is_share, .layout = &layout};
    struct entry entry = {name, name, {0}};

    if (file_state_at(parent->fd, name, false, &entry.state, err) < 0)
        return err->code;
    inspection.skew_ns = folder_medium(parent) == MEDIUM_OTHER ? CLOCK_SKEW_MS * INT64_C(1000000) : 0;
    layout.is_file = entry.state.kind == FILE_REGULAR;
    /* A link such as "latest" would only repeat a checkpoint, and what is hidden is someone's work in
     * progress. */
    if (name[0] == '.' || (!layout.is_file && entry.state.kind != FILE_FOLDER)) {
        inspection_lower(&inspection, LAYOUT_NONE, "it is hidden, or neither a file nor a folder");
    } else if (layout.is_file) {
        recognise_file(&inspection, &entry);
    } else {
        struct listing listing = inspection_list(&inspection, &entry);

        recognise_folder(&inspection, &listing);
    }
    if (name_matches(TEMPORARY, name))
        inspection_lower(&inspection, LAYOUT_UNFINISHED, "its name is a temporary one");
    if (inspection.failure.code < 0) {
        *err = inspection.failure;
        return err->code;
    }
    if (layout.saved_ns == 0)
        layout.saved_ns = entry.state.modified_ns;
    *out = layout;
    return 0;
}
