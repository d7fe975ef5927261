//! What the compiler tells the macro: records of fields that end in zero bytes, then the image.
//!
//! `crosslane-macros` reads them in its `compiler` module.

#[derive(Default)]
pub struct Answer(Vec<u8>);

impl Answer {
    fn record(&mut self, fields: &[&str]) {
        for field in fields {
            self.0.extend(field.bytes().filter(|it| *it != 0).chain([0]));
        }
    }

    /// The crate gets no GPU code, and that is no error.
    pub fn missing(&mut self, reason: &str) {
        self.record(&["missing", reason]);
    }

    /// Makes the file one of the crate's sources.
    pub fn depend_on(&mut self, file: &std::path::Path) {
        self.record(&["source", &file.to_string_lossy()]);
    }

    pub fn cpu_only(&mut self, origin: &str) {
        self.record(&["cpu", origin]);
    }

    /// Shown only if the host's compile succeeds.
    pub fn rustc_failed(&mut self, message: &str) {
        self.record(&["rustc", message]);
    }

    /// `origin` names a kernel of this crate's and `position` a token in it, unless they are empty.
    pub fn error(&mut self, origin: &str, position: &str, message: &str) {
        self.record(&["error", origin, position, message]);
    }

    /// The last record.
    pub fn image(&mut self, image: &[u8]) {
        self.record(&["image"]);
        self.0.extend(image);
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}
