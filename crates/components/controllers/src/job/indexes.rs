//! Sets of completion indexes, written as `0,2-5`.

use std::fmt;

/// A set of indexes. It holds ascending ranges that do not touch, each as its first and last index.
#[derive(Clone, Debug, Default)]
pub(super) struct Indexes(Vec<(i32, i32)>);

impl Indexes {
    /// Parses the written form. It skips what is malformed, and any index that is not below `limit`.
    pub(super) fn parse(text: &str, limit: i32) -> Self {
        let run = |run: &str| {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            Some((first.parse().ok()?, last.parse::<i32>().ok()?.min(limit.saturating_sub(1))))
        };
        Self::of_runs(text.split(',').filter_map(run).filter(|(first, last)| first <= last).collect())
    }

    fn of_runs(mut runs: Vec<(i32, i32)>) -> Self {
        runs.sort_unstable();
        runs.dedup_by(|next, run| {
            let touches = next.0 <= run.1.saturating_add(1);
            if touches {
                run.1 = run.1.max(next.1);
            }
            touches
        });
        Self(runs)
    }

    pub(super) fn with(&self, more: impl Iterator<Item = i32>) -> Self {
        Self::of_runs(self.0.iter().copied().chain(more.map(|index| (index, index))).collect())
    }

    pub(super) fn union(&self, other: &Self) -> Self {
        Self::of_runs([&self.0[..], &other.0[..]].concat())
    }

    pub(super) fn contains(&self, index: i32) -> bool {
        self.0.get(self.0.partition_point(|(_, last)| *last < index)).is_some_and(|(first, _)| *first <= index)
    }

    pub(super) fn count(&self) -> i32 {
        self.0.iter().map(|(first, last)| last - first + 1).sum()
    }

    pub(super) fn count_shared(&self, other: &Self) -> i32 {
        self.count() - (self.union(other).count() - other.count())
    }

    /// Returns the indexes below `limit` that are not in the set, in ascending order.
    pub(super) fn gaps(&self, limit: i32) -> impl Iterator<Item = i32> {
        let starts = [0].into_iter().chain(self.0.iter().map(|(_, last)| last + 1));
        starts.zip(self.0.iter().map(|(first, _)| *first).chain([limit])).flat_map(|(start, end)| start..end)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let run = |&(first, last): &(i32, i32)| match last - first {
            0 => first.to_string(),
            1 => format!("{first},{last}"),
            _ => format!("{first}-{last}"),
        };
        f.write_str(&self.0.iter().map(run).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_merge_and_stay_below_the_limit() {
        for (text, more, expected, gaps) in [
            ("", vec![], "", vec![0, 1, 2, 3, 4, 5]),
            ("0", vec![1, 4], "0,1,4", vec![2, 3, 5]),
            ("0,2-3", vec![1, 1], "0-3", vec![4, 5]),
            ("3-2147483647,x,-1,9", vec![], "3-5", vec![0, 1, 2]),
        ] {
            let indexes = Indexes::parse(text, 6).with(more.into_iter());
            assert_eq!(indexes.to_string(), expected);
            assert_eq!(indexes.gaps(6).collect::<Vec<_>>(), gaps);
            assert_eq!((0..6).filter(|index| !indexes.contains(*index)).collect::<Vec<_>>(), gaps);
        }
        assert_eq!(Indexes::parse("0-4,8", 9).count_shared(&Indexes::parse("3-8", 9)), 3);
    }
}
