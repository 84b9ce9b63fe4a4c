/* Appended to nv.c of a patched open module, so that a boot can prove which build it has loaded. */
static char *testbed_build = "@build@";
module_param(testbed_build, charp, 0444);
