//! The C functions on memory that `core` calls and LLVM does not expand.

/// # Safety
/// `left` and `right` each point to `len` readable bytes.
#[unsafe(export_name = "crosslane.instead.memcmp")]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, len: usize) -> i32 {
    // SAFETY: the caller guarantees `len` readable bytes at each pointer.
    let difference = |at| unsafe { i32::from(*left.add(at)) - i32::from(*right.add(at)) };
    (0..len).map(difference).find(|it| *it != 0).unwrap_or(0)
}

/// # Safety
/// `left` and `right` each point to `len` readable bytes.
#[unsafe(export_name = "crosslane.instead.bcmp")]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, len: usize) -> i32 {
    // SAFETY: the caller guarantees `len` readable bytes at each pointer.
    unsafe { memcmp(left, right, len) }
}

/// # Safety
/// The text ends in a zero byte.
#[unsafe(export_name = "crosslane.instead.strlen")]
unsafe extern "C" fn strlen(text: *const u8) -> usize {
    // SAFETY: the search stops at the terminating zero, so it stays within the text.
    (0..).take_while(|&at| unsafe { *text.add(at) } != 0).count()
}

#[cfg(test)]
mod tests {
    #[test]
    fn bytes_compare_without_a_sign() {
        let compare = |left: &[u8; 3], right: &[u8; 3]| {
            // SAFETY: both arrays have three bytes.
            unsafe { super::bcmp(left.as_ptr(), right.as_ptr(), 3) }.signum()
        };
        assert_eq!([compare(b"ab\x80", b"ab\x7f"), compare(b"abc", b"bba")], [1, -1]);
        assert_eq!(compare(b"abc", b"abc"), 0);
        // SAFETY: a C string literal ends in a zero byte.
        assert_eq!(unsafe { super::strlen(c"four".as_ptr().cast()) }, 4);
    }
}
