/* page.h - the status page. Its files are public and hold no data: the script signs calls to the admin API.
 */
#ifndef TARN_ADMIN_PAGE_H
#define TARN_ADMIN_PAGE_H

#include "tarn/admin.h"

void page_serve(struct admin *admin, const struct s3_admin_request *request);

#endif
