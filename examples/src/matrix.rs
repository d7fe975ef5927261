//! Square sparse matrices.

/// The most rows that a matrix may have.
pub const MAX_ROWS: usize = 100_000_000;

/// The most entries that a file may list.
pub const MAX_ENTRIES: usize = 1_000_000_000;

/// A square matrix in compressed sparse rows, with the columns of each row in order.
#[derive(Debug, Default, PartialEq)]
pub struct Matrix {
    /// Where each row starts in `columns` and `values`, and where the last ends.
    pub starts: Vec<u32>,
    /// The column of each entry.
    pub columns: Vec<u32>,
    /// The value of each entry.
    pub values: Vec<f64>,
}

impl Matrix {
    /// Sums the (row, column, value) entries that share a place.
    pub fn from_entries(rows: usize, mut entries: Vec<(u32, u32, f64)>) -> Self {
        entries.sort_by_key(|&(row, column, _)| (row, column));
        let mut matrix = Self { starts: vec![0; rows + 1], ..Self::default() };
        for same in entries.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            matrix.starts[same[0].0 as usize + 1] += 1;
            matrix.columns.push(same[0].1);
            matrix.values.push(same.iter().map(|entry| entry.2).sum());
        }
        (0..rows).for_each(|row| matrix.starts[row + 1] += matrix.starts[row]);
        matrix
    }

    /// The five-point Laplacian on a grid of `side` by `side` points.
    pub fn poisson(side: u32) -> Self {
        let mut matrix = Self { starts: vec![0], ..Self::default() };
        for row in 0..side * side {
            let (x, y) = (row % side, row / side);
            let neighbours = [
                (y > 0).then(|| row - side),
                (x > 0).then(|| row - 1),
                Some(row),
                (x + 1 < side).then_some(row + 1),
                (y + 1 < side).then_some(row + side),
            ];
            for column in neighbours.into_iter().flatten() {
                matrix.columns.push(column);
                matrix.values.push(if column == row { 4.0 } else { -1.0 });
            }
            matrix.starts.push(matrix.columns.len() as u32);
        }
        matrix
    }

    /// The number of rows, and of columns.
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// The columns and values of a row's entries.
    pub fn row(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        let entries = self.starts[row] as usize..self.starts[row + 1] as usize;
        entries.map(|entry| (self.columns[entry] as usize, self.values[entry]))
    }

    /// The value at a place, which is zero if it has no entry.
    pub fn at(&self, row: usize, column: usize) -> f64 {
        let (start, end) = (self.starts[row] as usize, self.starts[row + 1] as usize);
        self.columns[start..end]
            .binary_search(&(column as u32))
            .map_or(0.0, |found| self.values[start + found])
    }

    /// The first place whose value differs from its mirror image's by more than rounding. A value
    /// in which larger terms have cancelled has the rounding of those, which the diagonal shows.
    pub fn asymmetry(&self) -> Option<(usize, usize)> {
        (0..self.rows()).find_map(|row| {
            let differs = |&(column, value): &(usize, f64)| {
                let difference = (value - self.at(column, row)).abs();
                let scale =
                    || [row, column].map(|it| self.at(it, it).abs().sqrt()).iter().product::<f64>();
                difference > 1e-12 * value.abs() && difference > 1e-14 * scale()
            };
            self.row(row).find(differs).map(|(column, _)| (row, column))
        })
    }
}
