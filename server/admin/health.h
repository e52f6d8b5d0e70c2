/* health.h - what load balancers and service managers ask. */
#ifndef TARN_ADMIN_HEALTH_H
#define TARN_ADMIN_HEALTH_H

#include "tarn/admin.h"

void health_serve_live(struct admin *admin, const struct s3_admin_request *request);
void health_serve_ready(struct admin *admin, const struct s3_admin_request *request);

#endif
