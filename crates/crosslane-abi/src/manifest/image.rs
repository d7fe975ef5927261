//! The bytes of an image: a mark, the version, the length of the code, the manifest, then the code.
//!
//! The mark lets `crosslane inspect` find the images in a program of any object format.

use super::{Extent, Manifest};
use alloc::vec::Vec;

const MARK: &[u8] = b"\xffcrosslane image\0";

/// A manifest, and the code that it refers to.
#[derive(Debug)]
pub struct Image<'a> {
    pub manifest: Manifest,
    pub code: &'a [u8],
}

impl<'a> Image<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let head = (crate::VERSION, self.code.len(), &self.manifest);
        let mut bytes = postcard::to_extend(&head, MARK.to_vec()).expect("a vector has room");
        bytes.extend(self.code);
        bytes
    }

    /// Reads the image at the start of `bytes`, if it is whole and of this version.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (version, rest) = Self::version(bytes)?;
        let rest = (version == crate::VERSION).then_some(rest)?;
        let ((len, manifest), rest) = postcard::take_from_bytes::<(usize, Manifest)>(rest).ok()?;
        Some(Self { manifest, code: rest.get(..len)? })
    }

    /// Each image in a program's file, or else the other version of Crosslane that wrote it.
    pub fn find_all(program: &'a [u8]) -> impl Iterator<Item = Result<Self, &'a str>> {
        let starts = (0..program.len()).filter(|&at| program[at] == MARK[0]);
        starts.filter_map(|at| match Self::version(&program[at..])? {
            (crate::VERSION, _) => Self::decode(&program[at..]).map(Ok),
            (other, _) => Some(Err(other)),
        })
    }

    /// The version of the image that starts at `bytes`, and the bytes after it; or `None` if no
    /// image starts there. The mark alone proves nothing, since every program that can read images
    /// contains it.
    fn version(bytes: &[u8]) -> Option<(&str, &[u8])> {
        let (version, rest) = postcard::take_from_bytes::<&str>(bytes.strip_prefix(MARK)?).ok()?;
        let is_number = |part: &str| part.starts_with(|c: char| c.is_ascii_digit());
        let is_version = version.splitn(3, '.').filter(|part| is_number(part)).count() == 3;
        is_version.then_some((version, rest))
    }

    /// A piece of the image's code, which is empty if the extent is out of bounds.
    pub fn code(&self, extent: &Extent) -> &'a [u8] {
        self.code.get(extent.clone()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<u8> {
        let manifest = Manifest { crate_name: "app".into(), ..Manifest::default() };
        Image { manifest, code: b"code" }.encode()
    }

    #[test]
    fn images_are_found_among_other_bytes() {
        let program = [b"\xff\xff", MARK, b"text", &sample(), b"more", &sample()].concat();
        let found: Vec<_> = Image::find_all(&program).map(Result::unwrap).collect();
        assert_eq!(found.len(), 2);
        assert_eq!((&*found[1].manifest.crate_name, found[1].code(&(1..3))), ("app", &b"od"[..]));
    }

    #[test]
    fn an_image_that_is_cut_short_is_not_read() {
        let bytes = sample();
        assert!((0..bytes.len()).all(|len| Image::decode(&bytes[..len]).is_none()));
    }

    #[test]
    fn another_version_is_named() {
        let bytes = [MARK, b"\x0699.0.1"].concat();
        assert_eq!(Image::find_all(&bytes).next().unwrap().unwrap_err(), "99.0.1");
    }
}
