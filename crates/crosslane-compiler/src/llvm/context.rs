//! Loading LLVM, its contexts, and what happens when it fails.

use super::api::{self, *};
use super::module::Module;
use anyhow::{Context as _, Result, bail};
use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::path::Path;

thread_local! {
    /// What this thread is compiling, and the errors that LLVM has reported to it.
    static SUBJECT: RefCell<String> = RefCell::default();
    static ERRORS: RefCell<String> = RefCell::default();
}

pub fn load(library: &Path) -> Result<()> {
    extern "C" fn fatal(reason: *const c_char) {
        eprintln!("LLVM gave up on {}: {}", SUBJECT.take(), text(reason).trim_end());
        std::process::exit(1)
    }
    // The process is lost anyway, so this may use functions that a signal handler should not.
    extern "C" fn crash(_signal: i32) {
        fatal(c"it has crashed".as_ptr());
    }
    unsafe extern "C" {
        fn signal(number: i32, handler: extern "C" fn(i32)) -> usize;
    }
    const SIGSEGV: i32 = 11;
    // SAFETY: the handler has C's signature, and does not return.
    unsafe { signal(SIGSEGV, crash) };
    api::open(library).with_context(|| format!("cannot use {}", library.display()))?;
    LLVMInstallFatalErrorHandler(fatal);
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    Ok(())
}

/// Sets one of LLVM's command-line options, for the whole process.
pub fn set_option(option: &CStr) {
    LLVMParseCommandLineOptions(2, [c"crosslane".as_ptr(), option.as_ptr()].as_ptr(), c"".as_ptr());
}

/// Names what a fatal error on this thread is about.
pub fn working_on(subject: String) {
    SUBJECT.set(subject);
}

/// Fails if the call did, or if LLVM has reported an error since the last check.
pub(super) fn check(has_failed: bool, what: &str) -> Result<()> {
    let errors = ERRORS.take();
    if has_failed || !errors.is_empty() {
        bail!("LLVM cannot {what}: {}", errors.trim_end());
    }
    Ok(())
}

/// Owns types and constants. Each thread has its own.
pub struct Context(pub(super) Raw);

impl Context {
    pub fn new() -> Self {
        // Without a handler, an error would end the process.
        extern "C" fn note(info: Raw, _: *mut c_void) {
            const ERROR: i32 = 0;
            if LLVMGetDiagInfoSeverity(info) == ERROR {
                let error = take_message(LLVMGetDiagInfoDescription(info));
                ERRORS.with_borrow_mut(|errors| *errors += &(error + "\n"));
            }
        }
        let context = LLVMContextCreate();
        LLVMContextSetDiagnosticHandler(context, note, std::ptr::null_mut());
        Self(context)
    }

    pub fn empty_module(&self) -> Module<'_> {
        Module::new(LLVMModuleCreateWithNameInContext(c"kernel".as_ptr(), self.0), self)
    }

    /// Reads all of a module, from text or from bitcode.
    pub fn parse(&self, source: &[u8]) -> Result<Module<'_>> {
        let name = c"source".as_ptr();
        let buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(source.as_ptr(), source.len(), name);
        let (mut module, mut message) = (None, std::ptr::null());
        LLVMParseIRInContext(self.0, buffer, &raw mut module, &raw mut message);
        let module =
            module.with_context(|| format!("LLVM cannot read it: {}", take_message(message)))?;
        Ok(Module::new(module, self))
    }

    /// Reads only a module's symbols. Linking it reads the bodies that are needed.
    pub fn open<'a>(&'a self, bitcode: &'a [u8]) -> Result<Module<'a>> {
        let (name, mut module) = (c"bitcode".as_ptr(), None);
        let buffer =
            LLVMCreateMemoryBufferWithMemoryRange(bitcode.as_ptr(), bitcode.len(), name, 0);
        check(
            LLVMGetBitcodeModuleInContext2(self.0, buffer, &raw mut module) != 0,
            "read bitcode",
        )?;
        Ok(Module::new(module.context("LLVM gave no module")?, self))
    }

    /// The bitcode that rustc has embedded in an object file, if any.
    pub fn embedded_bitcode(&self, object: &[u8]) -> Option<Vec<u8>> {
        let (name, mut message) = (c"object".as_ptr(), std::ptr::null());
        let buffer = LLVMCreateMemoryBufferWithMemoryRange(object.as_ptr(), object.len(), name, 0);
        let binary = LLVMCreateBinary(buffer, self.0, &raw mut message);
        let found = binary.zip(binary.and_then(LLVMObjectFileCopySectionIterator));
        let bitcode = found.and_then(|(binary, section)| {
            let mut bitcode = None;
            while LLVMObjectFileIsSectionIteratorAtEnd(binary, section) == 0 {
                if text(LLVMGetSectionName(section)) == ".llvmbc" {
                    let len = LLVMGetSectionSize(section) as usize;
                    bitcode = Some(bytes(LLVMGetSectionContents(section), len));
                }
                LLVMMoveToNextSection(section);
            }
            LLVMDisposeSectionIterator(section);
            bitcode
        });
        binary.into_iter().for_each(LLVMDisposeBinary);
        LLVMDisposeMemoryBuffer(buffer);
        bitcode
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        LLVMContextDispose(self.0);
    }
}
