// A program without OpenMP, like an interpreter: libomp and the runtime are loaded and unloaded with the plugin.
#include "../support/cases.h"
#include "../support/footprint.h"
#include "plugin.h"

CASE(reloading_does_not_leak) { check_constant_footprint(load_use_and_unload_plugin, 100); }

CASE(exit_with_the_plugin_loaded) { CHECK_EQ(open_plugin().count(), 1); }
