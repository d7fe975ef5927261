//! The OpenCL drivers that the suites can run on, each as the variables that select it alone.

use crate::tools::conda;
use anyhow::{Context, Result, bail, ensure};
use std::ffi::OsString;
use std::path::Path;

pub type Environment = Vec<(&'static str, OsString)>;

pub fn select(name: &str) -> Result<Environment> {
    match name {
        "pocl" => from_conda("pocl-cpu=7.1"),
        "pocl-barriers" => {
            let barriers = vec![
                ("POCL_WORK_GROUP_METHOD", "cbs".into()),
                ("CROSSLANE_TEST_BARRIERS", "1".into()),
            ];
            Ok([select("pocl")?, barriers].concat())
        }
        // Each waiting group takes a thread. This leaves room for 132, one for each multiprocessor of an H100.
        "pocl-wide" => {
            Ok([select("pocl")?, vec![("POCL_CPU_MAX_CU_COUNT", "133".into())]].concat())
        }
        "intel" => from_conda("intel-opencl-rt=2025.3.2"),
        "rusticl" => {
            let vendor = installed("/etc/OpenCL/vendors/rusticl.icd", "mesa-opencl-icd")?;
            Ok(vec![
                ("OCL_ICD_VENDORS", vendor),
                ("RUSTICL_ENABLE", "llvmpipe".into()),
                ("RUSTICL_FEATURES", "fp64".into()),
            ])
        }
        "oclgrind" => Ok(vec![
            (
                "CROSSLANE_OPENCL_LIBRARY",
                installed("/usr/lib/oclgrind/liboclgrind-rt.so", "oclgrind")?,
            ),
            // Its optimiser makes intrinsics that its interpreter lacks.
            ("OCLGRIND_BUILD_OPTIONS", "-O0".into()),
            ("OCLGRIND_DATA_RACES", "1".into()),
        ]),
        "system" => Ok(Vec::new()),
        _ => bail!(
            "`{name}` is none of pocl, pocl-barriers, pocl-wide, intel, rusticl, oclgrind and system"
        ),
    }
}

fn from_conda(package: &str) -> Result<Environment> {
    let loader = conda(&[package, "ocl-icd"], &[], "lib/libOpenCL.so.1")
        .with_context(|| format!("cannot install {package}"))?;
    let vendors = loader.with_file_name("../etc/OpenCL/vendors");
    Ok(vec![("CROSSLANE_OPENCL_LIBRARY", loader.into()), ("OCL_ICD_VENDORS", vendors.into())])
}

fn installed(path: &str, package: &str) -> Result<OsString> {
    ensure!(Path::new(path).exists(), "there is no {path}; Debian has it in `{package}`");
    Ok(path.into())
}
