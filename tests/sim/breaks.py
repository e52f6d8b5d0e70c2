#!/usr/bin/env python3
"""Shows that the simulation can fail: breaks each rule in turn, and reports what catches it.

Each break is a substitution in a temporary copy of one file, which is linked ahead of libtarn.a.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The seeds of one kind of run, as scenario.c picks them: the remainder and the divisor.
ANY, DISASTER, FORGETTING = (0, 1), (4, 5), (2, 4)
SHARING, SHARING_DISASTER = (1, 3), (4, 15)
FAR_SITE = (1, 2)
JOURNALS = (3, 10)
SIMULATION = "tests/sim/simulate"
MOVER_TEST = "tests/unit/node/test_mover"
SHELF_TEST = "tests/unit/metadata/paxos/test_shelf"
MOVES_TEST = "tests/unit/metadata/paxos/test_moves"
MULTIPART_TEST = "tests/unit/object/test_multipart"
RELINK_TEST = "tests/unit/relink/test_relink"
EXTENTS_TEST = "tests/unit/gc/test_extents"
COPY_TEST = "tests/unit/object/test_copy"
BATCHES_TEST = "tests/unit/consolidate/test_batches"
WITNESS_TEST = "tests/unit/metadata/paxos/test_witness"


@dataclass(frozen=True)
class Break:
    name: str
    what: str
    file: str
    old: str | tuple[str, ...]  # several, where each check would cover for the others
    new: str | tuple[str, ...]
    program: str = SIMULATION  # or a unit test, where the simulation's other work covers the break up
    seeds: tuple[int, int] = ANY


BREAKS = [
    Break(
        "1a",
        "a restart forgets promises",
        "metadata/store/slots.c",
        "store->start_us = store->ceiling_us;",
        "store->start_us = 0;",
    ),
    Break(
        "1b",
        "an accept is not synced",
        "metadata/paxos/acceptor.c",
        "return store_commit_vote(store, batch, err);",
        "return store_commit(store, batch, false, err);",
    ),
    Break(
        "1c",
        "an accept does not raise its slot",
        "metadata/paxos/acceptor.c",
        "int promised = promise(exchange, slot, change.next.ballot, err);",
        "struct slot copy = *slot; int promised = promise(exchange, &copy, change.next.ballot, err);",
    ),
    Break(
        "2",
        "a slot is unlocked before its row is written",
        "metadata/paxos/acceptor.c",
        "return exchange->reply.items.count > 0 ? 0 : write_replacement(store, key, &change, err);",
        """mutex_unlock(&slot->lock);
        int status = exchange->reply.items.count > 0 ? 0 : write_replacement(store, key, &change, err);
        mutex_lock(&slot->lock);
        return status;""",
    ),
    Break(
        "3",
        "two nodes can draw the same ballot",
        "metadata/paxos/registers.c",
        "registers->proposer = random_u64();",
        "registers->proposer = 1;",
    ),
    Break(
        "4a",
        "a read returns the newest row without settling it",
        "metadata/paxos/read.c",
        "int status = proposal_accept(op, &resend, err);",
        "int status = 0;",
    ),
    Break(
        "4b",
        "a read trusts the first store",
        "metadata/paxos/quorum.c",
        "hear_rest(&tally);",
        "tally.candidates[0].holders = tally.poll.all;",
    ),
    Break(
        "5a",
        "a condition fails on a row that is not settled",
        "metadata/paxos/change.c",
        "return view->chosen && !must_outvote ? 0 :",
        "return !must_outvote ? 0 :",
    ),
    Break(
        "5b",
        "a write in doubt is reported as failed",
        "metadata/paxos/change.c",
        "if (!op->in_doubt)",
        "if (true)",
    ),
    Break(
        "6a",
        "a retry does not look for its own write",
        "metadata/paxos/change.c",
        "if (row_remembers_write(&view->row, changer->in_doubt.items[i].id)) {",
        "if (false) {",
    ),
    Break(
        "6b",
        "a retry applies again although its trace may be gone",
        "metadata/paxos/change.c",
        "if (MAX(view->row.forgotten_us, view->floor_us) >= changer->in_doubt.items[0].id.time_us)",
        "if (false)",
    ),
    Break(
        "7a",
        "a tombstone is dropped while a replica lacks it",
        "metadata/paxos/tombstones.c",
        "tombstone->must_stay = held.time_us != 0 && order != 0;",
        "tombstone->must_stay = false;",
    ),
    Break(
        "7b",
        "a drop takes whatever row is there by then",
        "metadata/paxos/acceptor_tombstones.c",
        "!holds(row, tombstone) || row->ballot.time_us > store->floor_us ||",
        "",
    ),
    Break(
        "8a",
        "a store that lost its rows votes under its old id",
        "metadata/store/store.c",
        "store->online = true;\n    log_info",
        """store->online = true;
        bool all[PARTITION_COUNT];
        memset(all, true, sizeof all);
        (void)store_purge(store, all, PARTITION_COUNT, &store->purge_position, INT64_MAX, &err);
        log_info""",
    ),
    Break(
        "8b",
        "a move ends without carrying the keys",
        "metadata/paxos/moves.c",
        "bool has_joiner = false;",
        "bool has_joiner = false; return 0;",
        MOVER_TEST,
    ),
    Break(
        "8c",
        "a joiner does not start from the old members' votes",
        "server/node/mover.c",
        "draft->map.floor_us = MAX(draft->map.floor_us, mover->floor_us);",
        "",
        MOVER_TEST,
    ),
    Break(
        "9a",
        "a listing does not settle disagreements",
        "metadata/paxos/scan.c",
        "if (voters_have_quorum(&partition->voters, same & answered)) {",
        "if (same & answered) {",
    ),
    Break(
        "9b",
        "a listing runs past the end of a truncated scan",
        "metadata/paxos/scan.c",
        "(cursor->fetched && cursor->batch.key.size == 0)",
        "cursor->fetched",
    ),
    Break(
        "9c",
        "a listing asks less than a quorum",
        "metadata/paxos/cover.c",
        "if (!voters_have_quorum(&partition->voters, set))",
        "if (set == 0)",
    ),
    Break(
        "9d",
        "a tombstone is shelved before it is chosen",
        "metadata/paxos/acceptor.c",
        "is_chosen && store_can_shelve(store, key, &change.next);",
        "(is_chosen || true) && store_can_shelve(store, key, &change.next);",
        SHELF_TEST,
    ),
    Break(
        "mark-a",
        "a store does not compare its log with its own mark",
        "metadata/store/engine.c",
        "    if (mark)\n        store_compare(",
        "    if (false)\n        store_compare(",
        seeds=FORGETTING,
    ),
    Break(
        "mark-b",
        "a torn write keeps a store shut",
        "metadata/store/engine.c",
        "if (status == ERR_CORRUPT && mark)",
        "if (false)",
    ),
    Break(
        "mark-c",
        "a mark counts writes that are not synced",
        "metadata/store/store.c",
        "return commit(store, batch, sync, err);",
        "if (sync) return commit(store, batch, 1, err); count_in_batch(batch, 1);"
        " return commit(store, batch, 0, err) < 0 ? err->code : count_advance(store, 1, err);",
    ),
    Break(
        "mark-d",
        "a store votes before its witnesses have replied",
        "metadata/paxos/witness.c",
        "return replied > set->count / 2;",
        "return true;",
        seeds=FORGETTING,
    ),
    Break(
        "mark-e",
        "witnesses forget at a restart",
        "metadata/paxos/witness.c",
        "{\n    take_in(registers, marks, false);",
        "{",
        seeds=FORGETTING,
    ),
    Break(
        "mark-f",
        "drives are no witnesses",
        "server/drive/marks.c",
        "return call(drive, save, marks, NULL, err);",
        "return 0;",
        seeds=FORGETTING,
    ),
    Break(
        "mark-g",
        "a call's marks are not compared",
        "metadata/paxos/registers.c",
        "witness_hear_call(route->registers, exchange.request.marks);",
        "",
        seeds=FORGETTING,
    ),
    Break(
        "mark-h",
        "a store that has forgotten still serves",
        "metadata/store/gate.c",
        "if (store->id < store->void_below)",
        "if (false)",
        seeds=FORGETTING,
    ),
    Break(
        "mark-i",
        "a mark from another branch passes",
        "metadata/store/runs.c",
        "return store->run_count == RUNS_MAX && mark->count <= store->runs[0].start;",
        "return mark->count <= store->count;",
        WITNESS_TEST,
    ),
    Break(
        "mark-j",
        "a resumed machine counts its own store's vote",
        "metadata/paxos/operation.c",
        "if (op->caught != op->registers->witness.caught)",
        "if (false)",
        WITNESS_TEST,
    ),
    Break(
        "mark-k",
        "a store does not wait for all its witnesses",
        "metadata/paxos/witness.c",
        "while (!witness->wait_is_over)",
        "while (false)",
        WITNESS_TEST,
    ),
    Break(
        "mark-l",
        "a node hides the writes that it coordinates",
        "metadata/paxos/registers.c",
        "witness_show(registers, call->address, &marks);",
        "(void)0;",
        WITNESS_TEST,
    ),
    Break(
        "mark-m",
        "a node shows its mark before it has been compared",
        "metadata/paxos/witness.c",
        " && has_replied(&registers->witness, callee.store))",
        " && (has_replied(&registers->witness, callee.store) || true))",
        WITNESS_TEST,
    ),
    Break(
        "renew-a",
        "a store takes a new id that nothing can refill",
        "server/node/renewal.c",
        "if (!is_pair_with_other_online(set, renewal))\n",
        "if (!is_pair_with_other_online(set, renewal)) continue; if (false)\n",
        seeds=FORGETTING,
    ),
    Break(
        "renew-b",
        "a store keeps its old rows under its new id",
        "metadata/store/install.c",
        "ROLE_LEFT, map->count);",
        "ROLE_NONE, map->count);",
        WITNESS_TEST,
    ),
    Break(
        "salvage-a",
        "salvage keeps rows whose tombstones were dropped",
        "metadata/paxos/acceptor.c",
        "slots_floor_of(store, i)",
        "0",
        MOVES_TEST,
    ),
    Break(
        "salvage-b",
        "a joiner's floor leaves out the fence",
        "metadata/store/install.c",
        "slots_note_floor(store, (uint32_t)i, next->map.floor_us);",
        "(void)0;",
        MOVES_TEST,
    ),
    Break(
        "late",
        "a single node needs a restart once its stores are back",
        "server/node/device_checks.c",
        "if (awaits_majority(cluster) && single_node_resume(cluster, &err) < 0)",
        "if (false)",
        seeds=FORGETTING,
    ),
    Break(
        "re-a",
        "a restore orders records by their clocks alone",
        "server/backup/restore.c",
        "struct saved_record *saved = argument;",
        "struct saved_record *saved = argument; round->current.era = 0;",
        seeds=DISASTER,
    ),
    Break(
        "re-b",
        "a restore overwrites whatever is there",
        "server/backup/restore.c",
        "struct saved_record *saved = argument;",
        "struct saved_record *saved = argument; round->current = (struct record){0};",
        seeds=DISASTER,
    ),
    Break(
        "re-c",
        "a restore gives way to any row that survived",
        "server/backup/restore.c",
        "if (saved->era != current->era)",
        "return false; if (false)",
        seeds=DISASTER,
    ),
    Break(
        "re-d",
        "a restore writes where nothing was lost",
        "server/backup/restore.c",
        "return map->partitions[register_partition_of(map, key)].reclaim_suspended;",
        "return true;",
        seeds=DISASTER,
    ),
    Break(
        "re-e",
        "a new version buries the lost ones",
        "server/object/change.c",
        "if (may_lack_versions(session, round))",
        "if (false)",
        seeds=DISASTER,
    ),
    Break(
        "re-f",
        "re-forming does not suspend reclaim",
        "server/topology/reform.c",
        "next.reclaim_suspended |= !intact;",
        "",
        seeds=DISASTER,
    ),
    Break(
        "re-g",
        "reclaim goes on while it is suspended",
        "server/object/barrier.c",
        "if (extents_check_may_shrink(round->caller->map, err) < 0)",
        "if (false)",
        seeds=DISASTER,
    ),
    Break(
        "re-h",
        "deleting a lost record leaves no tombstone",
        "server/object/delete.c",
        "edit->changed = !found && needs_tombstone(session, deletion);",
        "",
        seeds=DISASTER,
    ),
    Break(
        "re-i",
        "tombstones are dropped before the restore",
        "metadata/paxos/tombstones.c",
        "map->partitions[row_key_partition(tombstone->item.key, map->count)].reclaim_suspended;",
        "false;",
        seeds=DISASTER,
    ),
    Break(
        "re-j",
        "a joiner's old row beats a later era's",
        "metadata/paxos/quorum.c",
        "of_members->row.record.era > of_all->row.record.era ?",
        "false ?",
        MOVES_TEST,
    ),
    Break(
        "re-k",
        "a move does not hear every joiner",
        "metadata/paxos/moves.c",
        "caller->map->era != 0 ?",
        "false ?",
        MOVES_TEST,
    ),
    Break(
        "re-l",
        "a freeze from an earlier era is committed",
        "server/object/complete.c",
        "finishing->upload.row.era < finishing->session->catalog->map.era",
        "false",
        MULTIPART_TEST,
    ),
    Break(
        "reclaim",
        "reclaim deletes shards that the record names",
        "server/object/blob_refs_check.c",
        "check->queries[i].named = true;",
        "",
    ),
    Break(
        "pin",
        "reclaim does not wait for running reads",
        "server/gc/delete.c",
        "pin_answers_parse(result->head, deletion->pinned, deletion->candidates.count, &err) == 0;",
        "true;",
    ),
    Break(
        "complete",
        "Complete commits without looking at its upload again",
        "server/object/complete.c",
        "if (now.state != UPLOAD_FROZEN || now.token != frozen->token)",
        "if (false)",
    ),
    Break(
        "X1a",
        "a key enters a closed extent",
        "server/object/extent.c",
        "return extent_is_open(extent); /* X1 */",
        "return extent->exists;",
        seeds=SHARING,
    ),
    Break(
        "X1b",
        "a key enters for a range that was dropped",
        "server/object/extent.c",
        "if (!intervals_cover(&extent->held, referrals->items[i].offset, referrals->items[i].size))",
        "if (false)",
        EXTENTS_TEST,
    ),
    Break(
        "X1c",
        "a copy names a range after its entry has expired",
        "server/object/extent.c",
        "if (ballot_us >= expiry_us) /* X1 */",
        "if (false)",
        seeds=SHARING,
    ),
    Break(
        "X1d",
        "a key is repointed after its entry has expired",
        "server/consolidate/repoint.c",
        "round->ballot.time_us >= repointing->destination->expiry_us;",
        "false;",
        seeds=SHARING,
    ),
    Break(
        "X1e",
        "a frozen body does not count as naming its extent",
        "server/object/referrers.c",
        "if (version->frozen_until_us != 0 &&",
        "if (false &&",
        EXTENTS_TEST,
    ),
    Break(
        "X1f",
        "a copy names a range without entering",
        "server/object/share.c",
        "if (extent_enter(writer->session, shared->id, &referrals, err) < 0)",
        "referrals.expiry_us = UINT64_MAX; if (false)",
        seeds=SHARING,
    ),
    Break(
        "X2a",
        "an entry goes while its upload lasts",
        "server/object/referrers.c",
        "for (size_t i = 0; i < entry->uploads.count; i++) { /* X2 */",
        "for (size_t i = 0; false; i++) {",
        seeds=SHARING,
    ),
    Break(
        "X2b",
        "an entry goes after a plain read of its key",
        "server/object/referrers.c",
        ".plain_read = plain_read,",
        ".plain_read = true,",
        seeds=SHARING,
    ),
    Break(
        "X2c",
        "an entry goes before it has expired",
        "server/object/referrers.c",
        (
            "if (!has_passed(session, entry->expiry_us))",
            ".barrier_us = entry->expiry_us,",
            "MAX(change.ballot_after_us, candidates[i]->expiry_us)",
        ),
        ("if (false)", "", "0"),
        seeds=SHARING,
    ),
    Break(
        "X2d",
        "an entry goes although it was renewed",
        "server/object/referrers.c",
        "*renewed = entry->expiry_us != candidate->expiry_us;",
        "*renewed = false;",
        seeds=SHARING,
    ),
    Break(
        "X2e",
        "an entry goes while its key is being read",
        "server/gc/delete.c",
        "if (!ask_about_pins(deletion, fanout))",
        "bool heard = ask_about_pins(deletion, fanout);"
        " for (size_t i = 0; i < deletion->candidates.count; i++)"
        " deletion->pinned[i] &= !deletion->candidates.items[i]->is_referrer; if (!heard)",
        seeds=SHARING,
    ),
    Break(
        "X2f",
        "a rewrite drops a range that an entry has",
        "server/object/extent.c",
        "if (intervals_size(&held) != intervals_size(&needed))",
        "if (false)",
        EXTENTS_TEST,
    ),
    Break(
        "X3a",
        "an extent is created after its creator's expiry",
        "server/object/extent.c",
        "if (round->ballot.time_us >= draft->expiry_us)",
        "if (false)",
        seeds=SHARING,
    ),
    Break(
        "X3b",
        "a creator revives a closed extent",
        "server/object/extent.c",
        "bool is_absent = !edit.extent.exists;",
        "bool is_absent = !extent_is_open(&edit.extent); edit.extent.closed = false;",
        EXTENTS_TEST,
    ),
    Break(
        "X3c",
        "a closed record does not outlive its creators",
        "server/object/extent.c",
        "edit.extent.expiry_us = MAX(edit.extent.expiry_us, draft->expiry_us);",
        "",
        EXTENTS_TEST,
    ),
    Break(
        "X3d",
        "the last referrer leaves its extent open",
        "server/object/extent_edit.c",
        "extent->closed = referrer_count == 0;",
        "extent->closed = false;",
        seeds=SHARING,
    ),
    Break(
        "X4a",
        "a proof does not ask the extent",
        "server/object/blob_refs_check.c",
        "return search_extents(check, err);",
        "return 0;",
        seeds=SHARING,
    ),
    Break(
        "X4b",
        "a proof asks the extent before the key",
        "server/object/blob_refs_check.c",
        ("    if (owner->key.size > 0 && barrier_search_key(", "return search_extents(check, err);"),
        (
            "if (search_extents(check, err) < 0) return err->code;"
            " if (owner->key.size > 0 && barrier_search_key(",
            "return 0;",
        ),
        COPY_TEST,
    ),
    Break(
        "X4c",
        "a proof only reads the extent that shards were written for",
        "server/object/blob_refs_check.c",
        "if (check->owner->has_extent &&",
        "if (false &&",
        seeds=SHARING,
    ),
    Break(
        "X5a",
        "extents shrink while a partition is suspended",
        "server/object/extent.c",
        "if (!extents_may_shrink(map)) /* X5 */",
        "if (false)",
        seeds=SHARING_DISASTER,
    ),
    Break(
        "X5b",
        "a copy names a range after a re-forming",
        "server/object/share.c",
        (
            "if (map->era != writer->share->era || !extents_may_shrink(map))",
            " ||\n        !extents_may_shrink(writer->session->caller.map))",
        ),
        ("if (false)", ")"),
        COPY_TEST,
    ),
    Break(
        "F1",
        "a freeze leaves out older versions of the body",
        "server/object/freeze.c",
        "return 1; /* F1",
        "return 0; /* F1",
        seeds=SHARING,
    ),
    Break(
        "F2a",
        "a frozen body is deleted",
        "server/object/change.c",
        "if (outcome->edit.lets_go_frozen)",
        "if (false)",
        seeds=SHARING,
    ),
    Break(
        "F2b",
        "repair swaps the shards of a frozen body",
        "server/object/blob_refs_swap.c",
        "if (version.frozen_until_us != 0)",
        "if (false)",
        seeds=SHARING,
    ),
    Break(
        "F3",
        "a freeze ends although it was renewed",
        "server/object/freeze.c",
        "if (version.frozen_until_us != ending->frozen->draft.expiry_us) {",
        "if (false) {",
        COPY_TEST,
    ),
    Break(
        "C1a",
        "a key is repointed although it has other bytes",
        "server/consolidate/repoint.c",
        (
            "if (slice_equal(version->etag, repointing->sources[i].etag)) {",
            " || !slice_equal(source->etag, outcome->version->etag))",
            "if (!source_is_part(source, part))",
        ),
        ("if (true) {", ")", "if (false)"),
        seeds=SHARING,
    ),
    Break(
        "C1b",
        "a frozen body is repointed",
        "server/consolidate/repoint.c",
        "if (version->frozen_until_us != 0) /* C1 */",
        "if (false)",
        seeds=SHARING,
    ),
    Break(
        "C2",
        "repointing changes a version's time",
        "server/consolidate/repoint.c",
        "outcome->version = version;",
        "outcome->version = version; version->modified_ms++;",
        seeds=SHARING,
    ),
    Break(
        "C3",
        "a key that has changed is no longer due",
        "server/consolidate/repoint.c",
        "record_has_same_content(&round->current, &repointing->key->seen))",
        "true)",
        seeds=SHARING,
    ),
    Break(
        "C4",
        "a key is repointed after a re-forming",
        "server/consolidate/repoint.c",
        "if (!extents_may_shrink(round->caller->map) ||\n"
        "        round->caller->map->era != repointing->destination->era)",
        "if (false)",
        BATCHES_TEST,
    ),
    Break(
        "L2-a",
        "relinking enters no referrer",
        "server/relink/linker.c",
        "if (!has_entry(entry, referral))",
        "if (!has_entry(entry, referral) && placed)",
        seeds=DISASTER,
    ),
    Break(
        "L2-b",
        "relinking trusts an extent's blobs",
        "server/relink/linker.c",
        "holds = linker_blob_is_there(linker, extent, i, err);",
        "holds = 1;",
        seeds=DISASTER,
    ),
    Break(
        "L2-c",
        "relinking trusts a key's blobs",
        "server/relink/record.c",
        "if (part->blob.size > 0 && is_suspended(walk, walk->key))",
        "if (false)",
        seeds=DISASTER,
    ),
    Break(
        "L2-d",
        "relinking skips the keys that were spared",
        "server/relink/record.c",
        " || is_suspended(walk, &extent_name)",
        "",
        RELINK_TEST,
    ),
    Break(
        "L2-e",
        "relinking skips the extents that were spared",
        "server/relink/record.c",
        "is_suspended(walk, walk->key) || ",
        "",
        RELINK_TEST,
    ),
    Break(
        "L2-f",
        "relinking reads no table of members",
        "server/relink/locate.c",
        "offer_members(linker, lost, &scratch, &offers, err) < 0",
        "false",
        seeds=DISASTER,
    ),
    Break(
        "L2-g",
        "relinking finds no adopted blob",
        "server/relink/locate.c",
        "offer_first_blobs(linker, lost, &scratch, &offers, err) < 0",
        "false",
        RELINK_TEST,
    ),
    Break(
        "L2-h",
        "relinking skips the parts of uploads",
        "server/relink/scan.c",
        "if (check_kind(pass, session.catalog, RECORD_PART, err) < 0)",
        "if (false)",
        RELINK_TEST,
    ),
    Break(
        "L2-i",
        "an extent keeps a blob that is gone",
        "server/relink/relink.c",
        "return extents_prune_all(pass, err);",
        "return 0;",
        RELINK_TEST,
    ),
    Break(
        "L3-a",
        "reclaim resumes without relinking",
        "server/admin/recovery.c",
        "int ended = follow_relink(call, &report, err);",
        "int ended = 1; report = (struct relink_report){0};"
        " report.basis.scrub_ticket = call->session->catalog->scrub_ticket;",
        seeds=DISASTER,
    ),
    Break(
        "L3-b",
        "a pass outlasts a restore",
        "server/relink/relink.c",
        " || now.scrub_ticket != basis->scrub_ticket",
        "",
        RELINK_TEST,
    ),
    Break(
        "far-R1",
        "a change leaves no mark for replication",
        "server/object/change.c",
        "round->next.due |= DUE_REPLICATE;",
        ";",
        seeds=FAR_SITE,
    ),
    Break(
        "far-R2",
        "a mark goes though the key has changed",
        "server/object/replication.c",
        "record_has_same_content(&round->next, note->finished)",
        "true",
        seeds=FAR_SITE,
    ),
    Break(
        "far-old",
        "keys older than the rules are not marked",
        "server/replicate/survey.c",
        "            start_marking(surveyor, survey, key);",
        ";",
        seeds=FAR_SITE,
    ),
    Break(
        "far-D1",
        "a failed version does not hold up the next",
        "server/replicate/deliver.c",
        "MIN(run.owed, capacity) && code == 0;",
        "MIN(run.owed, capacity);",
        seeds=FAR_SITE,
    ),
    Break(
        "far-D2",
        "a version is sent whatever is there",
        "server/replicate/deliver.c",
        "if (order < 0) /* D2 */",
        "if (true)",
        seeds=FAR_SITE,
    ),
    Break(
        "J1",
        "a copy misses changes while its checkpoint runs",
        "metadata/store/feed.c",
        "if (feed->broken || (succeeded && changes.size == 0))",
        "if (feed->broken || !feed->whole || (succeeded && changes.size == 0))",
        seeds=JOURNALS,
    ),
    Break(
        "J2",
        "a copy counts as whole before its checkpoint has ended",
        "metadata/store/feed.c",
        "if (status == 1) {",
        "if (status >= 0) {",
        seeds=JOURNALS,
    ),
    Break(
        "J3",
        "a store with no whole copy says that it has journalled",
        "metadata/store/feed.c",
        "return any || !feeds->expected",
        "return true || !feeds->expected",
        seeds=JOURNALS,
    ),
    Break(
        "J4",
        "reclaim does not wait for the journals",
        "server/gc/gc.c",
        "if (await_journals(&pass, err) == 0)",
        "if (true)",
        seeds=JOURNALS,
    ),
    Break(
        "J5a",
        "a tombstone is dropped before its replicas have journalled it",
        "metadata/paxos/tombstones.c",
        "await_journal_of(sweep, sweep->stores.items[i]);",
        "continue;",
        seeds=JOURNALS,
    ),
    Break(
        "J5b",
        "a recovery uses a journal that ends before a noted position",
        "server/node/recovery_plan.c",
        "!ends_too_early(offers, store->remains.position)",
        "true",
        seeds=JOURNALS,
    ),
    Break(
        "J6",
        "a move ends before its joiners have journalled",
        "metadata/paxos/moves.c",
        "return await_journals(&inquiry, err);",
        "return 0;",
        seeds=JOURNALS,
    ),
    Break(
        "J7a",
        "a rebuilt store votes under its old id",
        "metadata/store/rebuild.c",
        "mark_as_forgotten(rebuild, membership.store_id, err) < 0",
        "false",
        seeds=JOURNALS,
    ),
    Break(
        "J7b",
        "a rebuilt store keeps the partitions that it had left",
        "metadata/store/install.c",
        "return recovering <= 0 ?",
        "return recovering <= 1 ?",
        seeds=JOURNALS,
    ),
    Break(
        "J7c",
        "a majority is a quorum before the stores are levelled",
        "metadata/paxos/poll.c",
        "if (voters->needs_all)",
        "if (false)",
        seeds=JOURNALS,
    ),
    Break(
        "J8",
        "a journal that fails holds reclaim up for ever",
        "metadata/store/feed.c",
        " || has_failed(feeds); /* J8 */",
        ";",
        seeds=JOURNALS,
    ),
]


def make_variables(tree: Path, text: str) -> list[str]:
    command = ["make", "--silent", "--no-print-directory", f"--eval=show: ; $(info {text})", "show"]
    command.append("--assume-old=Makefile")  # or remaking it would print too
    return shlex.split(
        subprocess.run(command, cwd=tree, check=True, stdout=subprocess.PIPE, text=True).stdout
    )


def broken_source(change: Break) -> str:
    source = (ROOT / change.file).read_text()
    olds, news = ((it,) if isinstance(it, str) else it for it in (change.old, change.new))
    for old, new in zip(olds, news, strict=True):
        if source.count(old) != 1:
            sys.exit(f"break {change.name} no longer fits {change.file}: bring it up to date")
        source = source.replace(old, new)
    return source


def build_broken(tree: Path, change: Break, folder: Path) -> Path:
    copy, program = folder / "broken.c", folder / "broken"
    copy.write_text(broken_source(change))
    compiler = make_variables(tree, "$(COMPILE) -w")
    target = change.program.replace("/", "_")
    subprocess.run(["make", "--silent", change.program], cwd=tree, check=True)
    others = make_variables(tree, f"$({target}_LDFLAGS) $({target}_OBJECTS) $(LDADD)")
    subprocess.run([*compiler, "-o", program, copy, *others], cwd=tree, check=True)
    return program


def first_failure(program: Path, first: int, seeds: int, kind: tuple[int, int]) -> str | None:
    remainder, step = kind
    first += (remainder - first) % step
    command = [str(program), "--first", str(first), "--seeds", str(seeds), "--step", str(step)]
    command += ["--stop-after", "1"]
    lines = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return lines[0].replace(" failed", "", 1) if lines[0].startswith("seed ") else None


def first_failed_test(program: Path) -> str | None:
    output = subprocess.run([program], check=False, capture_output=True, text=True)
    failed = re.search(r"^\[  FAILED  \] (\w+)$", output.stdout + output.stderr, re.MULTILINE)
    return f"test {failed[1]}" if failed else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, default=ROOT / "build", help="a configured build tree")
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--seeds", type=int, default=2000, help="how many to try on each break")
    parser.add_argument("names", nargs="*", help="only these breaks")
    options = parser.parse_args()
    if unknown := set(options.names) - {change.name for change in BREAKS}:
        parser.error(f"there is no break {', '.join(sorted(unknown))}")

    chosen = [change for change in BREAKS if change.name in options.names or not options.names]
    missed = set()
    for change in chosen:
        with tempfile.TemporaryDirectory() as folder:
            program = build_broken(options.tree, change, Path(folder))
            if change.program == SIMULATION:
                failure = first_failure(program, options.first, options.seeds, change.seeds)
            else:
                failure = first_failed_test(program)
        if failure is None:
            missed.add(change.name)
        print(f"{change.name:<8} {change.what:<56} {failure or 'NOT CAUGHT'}", flush=True)
    print(f"{len(chosen) - len(missed)} of {len(chosen)} breaks are caught")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
