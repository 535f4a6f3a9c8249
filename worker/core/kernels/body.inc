// Included inside an instruction set's namespace, after its `kName`, `Block` and `smallest`.
namespace {

#include "kernels/classes.inc"
#include "kernels/merge.inc"
#include "kernels/scanners.inc"

}  // namespace

const Kernels kernels{kName, scan_for, scan_junctions, merge_lanes<16>, merge_lanes<64>};
