/* links_alone.c - Makefile.inc links this with all of tools/. That fails if any of it needs RocksDB. */
#include <dlfcn.h>
#include <stddef.h>

/* Nor may RocksDB have come in under another name, or through another library. */
int main(void)
{
    return dlsym(RTLD_DEFAULT, "rocksdb_open") != NULL;
}
