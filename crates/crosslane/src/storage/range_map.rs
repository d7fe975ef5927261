//! A value for each byte of a buffer, stored once for each run of bytes that share it.

use std::collections::BTreeMap;
use std::ops::Range;

/// A map from the bytes `0..len` to values, stored as adjacent segments that cover all of them.
/// Every range that is passed to a method must be within `0..len`, and not empty.
pub(crate) struct RangeMap<T> {
    len: usize,
    /// The segment that reaches `len`, which for most buffers is the only one.
    last: T,
    /// The other segments, keyed by their end offsets.
    earlier: BTreeMap<usize, T>,
}

impl<T: Clone> RangeMap<T> {
    pub fn new(len: usize, value: T) -> Self {
        Self { len, last: value, earlier: BTreeMap::new() }
    }

    #[inline]
    pub fn segments(&self) -> usize {
        self.earlier.len() + 1
    }

    /// The value of every byte, if there is only one segment.
    #[inline]
    pub fn only(&self) -> Option<&T> {
        self.earlier.is_empty().then_some(&self.last)
    }

    /// The value of the only segment, if there is just one and `range` covers all of it.
    #[inline]
    pub fn only_mut(&mut self, range: &Range<usize>) -> Option<&mut T> {
        (self.earlier.is_empty() && *range == (0..self.len)).then_some(&mut self.last)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.earlier.values().chain([&self.last])
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.earlier.values_mut().chain([&mut self.last])
    }

    /// The segments that overlap `range`, in order, each with its part of that range.
    pub fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = (Range<usize>, &T)> {
        let earlier = self.earlier.range(range.start + 1..).map(|(end, it)| (*end, it));
        let Range { mut start, end: limit } = *range;
        earlier.chain([(self.len, &self.last)]).map_while(move |(end, value)| {
            let part = std::mem::replace(&mut start, end)..end.min(limit);
            (!part.is_empty()).then_some((part, value))
        })
    }

    /// Applies `change` to the value of each segment in `range`, after splitting segments at the
    /// range's ends. Returns the number of segments in the range.
    pub fn update(&mut self, range: &Range<usize>, mut change: impl FnMut(&mut T)) -> usize {
        self.split_at_ends(range);
        let inner = self.earlier.range_mut(range.start + 1..range.end);
        let count = inner.map(|(_, value)| change(value)).count();
        change(self.ending_at(range.end));
        count + 1
    }

    /// Makes `range` one segment, which keeps the value of its last byte. Gives the values of its
    /// other segments to `removed`.
    pub fn merge(&mut self, range: &Range<usize>, removed: impl FnMut(T)) -> &mut T {
        self.split_at_ends(range);
        let inner = self.earlier.extract_if(range.start + 1..range.end, |_, _| true);
        inner.map(|(_, value)| value).for_each(removed);
        self.ending_at(range.end)
    }

    /// Joins neighbours that have equal values.
    pub fn coalesce(&mut self)
    where
        T: PartialEq,
    {
        let mut segments = std::mem::take(&mut self.earlier).into_iter().peekable();
        while let Some((end, value)) = segments.next() {
            if value != *segments.peek().map_or(&self.last, |it| &it.1) {
                self.earlier.insert(end, value);
            }
        }
    }

    fn ending_at(&mut self, end: usize) -> &mut T {
        self.earlier.get_mut(&end).unwrap_or(&mut self.last)
    }

    fn split_at_ends(&mut self, range: &Range<usize>) {
        for at in [range.start, range.end] {
            let (end, value) = self.earlier.range(at..).next().unwrap_or((&self.len, &self.last));
            if at != 0 && *end != at {
                self.earlier.insert(at, value.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::RangeMap;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn it_agrees_with_a_value_for_each_byte(
            steps in prop::collection::vec((0..3, 0..12_usize, 1..12_usize), 0..20),
        ) {
            let (mut map, mut bytes) = (RangeMap::new(12, 0_u8), [0_u8; 12]);
            for (kind, start, len) in steps {
                let range = start..12.min(start + len);
                match kind {
                    0 => {
                        map.update(&range, |it| *it += 1);
                        bytes[range.clone()].iter_mut().for_each(|it| *it += 1);
                    }
                    1 => {
                        *map.merge(&range, drop) = 0;
                        bytes[range.clone()].fill(0);
                    }
                    _ => map.coalesce(),
                }
                for range in [range, 0..12] {
                    let seen: Vec<_> =
                        map.overlapping(&range).flat_map(|(part, it)| part.map(|_| *it)).collect();
                    prop_assert_eq!(&seen, &bytes[range]);
                }
            }
        }
    }
}
