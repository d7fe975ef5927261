#!/bin/sh
# rustdoc with its unstable options. Set for cargo itself, the variable would rebuild the dependencies.
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
