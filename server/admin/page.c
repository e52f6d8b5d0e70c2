/* page.c - the status page. Its files are public and hold no data: the script signs calls to the admin API.
 */
#include "server/admin/public.h"

/* The assembler finds the file on the include path. */
#define EMBED(name, file)                                                         \
    __asm__(".pushsection .rodata\n" #name ":\n.incbin \"server/admin/page/" file \
            "\"\n.byte 0\n.popsection");                                          \
    extern const char name[] __attribute__((visibility("hidden"))) /* NOLINT(bugprone-macro-parentheses) */

EMBED(page_html, "index.html");
EMBED(page_style, "style.css");
EMBED(page_main, "main.js");
EMBED(page_plot, "plot.js");
EMBED(page_sign, "sign.js");

static const struct {
    const char *path, *type, *text;
} files[] = {
    {"ui", "text/html; charset=utf-8", page_html},
    {"ui/style.css", "text/css; charset=utf-8", page_style},
    {"ui/main.js", "text/javascript; charset=utf-8", page_main},
    {"ui/plot.js", "text/javascript; charset=utf-8", page_plot},
    {"ui/sign.js", "text/javascript; charset=utf-8", page_sign},
};

void page_serve(struct admin *admin, const struct s3_admin_request *request)
{
    struct http_request *http = request->http;
    size_t i = COUNT_OF(files) - 1;

    (void)admin;
    while (i > 0 && !slice_is(request->path, files[i].path))
        i--;
    http_reply_header(http, "Content-Type", slice_from(files[i].type));
    http_reply_header(http, "Content-Security-Policy",
                      SLICE("default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
                            "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"));
    http_reply_header(http, "Cross-Origin-Opener-Policy", SLICE("same-origin"));
    http_reply_header(http, "X-Content-Type-Options", SLICE("nosniff"));
    http_reply_header(http, "Cache-Control", SLICE("no-cache"));
    http_reply_memory(http, 200, slice_from(files[i].text), NULL, NULL);
}
