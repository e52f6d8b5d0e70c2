/* checks.h - the groups of checks, and how they report. */
#ifndef TOOLS_DOCTOR_CHECKS_H
#define TOOLS_DOCTOR_CHECKS_H

#include "tarn/doctor.h"

#define FIX_FORMAT "use a local disk with XFS (mkfs.xfs) or ext4"

/* One check of one thing. */
struct topic {
    struct checkup *checkup;
    const char *check, *subject;
};

/* These copy their texts. */
void report_ok(struct topic topic, const char *format, ...) PRINTF_LIKE(2, 3);
void report_warning(struct topic topic, const char *fix, const char *format, ...) PRINTF_LIKE(3, 4);
void report_failure(struct topic topic, const char *fix, const char *format, ...) PRINTF_LIKE(3, 4);

void check_folders(const struct cluster_options *options, struct checkup *checkup);
void check_writing(const char *path, bool is_store, struct checkup *checkup);
void check_host(const struct doctor_options *options, struct checkup *checkup);
void check_certificates(const struct doctor_options *options, struct checkup *checkup);
void check_network(const struct doctor_options *options, struct checkup *checkup);

#endif
