use super::*;

const PLAIN: &str =
    "%%MatrixMarket matrix coordinate real symmetric\n% note\n2 2 3\n1 1 4\n2 1 -1.5\n2 2 3\n";

#[test]
fn reads_a_file_however_it_was_saved() {
    let expected = Matrix {
        starts: vec![0, 2, 4],
        columns: vec![0, 1, 0, 1],
        values: vec![4.0, -1.5, -1.5, 3.0],
    };
    let texts = [
        PLAIN.into(),
        PLAIN.to_uppercase(),
        PLAIN.trim_end().into(),
        format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
        PLAIN.replace('\n', "\r"),
        format!("\n{}", PLAIN.replace(' ', " \t").replace('\n', " \n\n")),
        PLAIN.replace("2 1 -1.5", "1 2 -0.15D+01 % upper"),
        PLAIN.replace("2 2 3\n1 1 4", "2 2 4\n1 1 1\n1 1 +3."),
        PLAIN.replace("symmetric", "general").replace("2 2 3\n1", "2 2 4\n1 2 -1.5\n1"),
    ];
    let wide = format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([wide]) {
        assert_eq!(
            read(&bytes[..]).unwrap().matrix,
            expected,
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn the_other_forms_that_scipy_writes_give_the_same() {
    use std::io::Write;
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(PLAIN.as_bytes()).unwrap();
    let packed = packed.finish().unwrap();
    let forms = [
        b"%%MatrixMarket matrix array real symmetric\n2 2\n4\n-1.5\n3\n".to_vec(),
        b"%%MatrixMarket matrix array real general\n2 2\n4\n-1.5\n-1.5\n3\n".to_vec(),
        PLAIN.replace("symmetric", "hermitian").into(),
        packed.clone(),
    ];
    for form in forms {
        assert_eq!(read(&form[..]).unwrap(), read(PLAIN.as_bytes()).unwrap());
    }
    assert!(format!("{:#}", read(&packed[..packed.len() - 9]).unwrap_err()).contains("compressed"));
}

#[test]
fn a_dense_file_goes_down_its_columns_and_drops_its_zeros() {
    let text = b"%%MatrixMarket matrix array unsigned-integer general\n2 2\n1\n2\n0\n4\n";
    let matrix = read(&text[..]).unwrap().matrix;
    assert_eq!((matrix.at(1, 0), matrix.at(0, 1), matrix.values.len()), (2.0, 0.0, 3));
}

#[test]
fn a_refusal_names_the_cause_and_the_line() {
    let cases = [
        (PLAIN, "", "the file is empty"),
        ("%%", "", "line 1: expected a header"),
        ("coordinate", "banded", "line 1: the format is `banded`"),
        ("coordinate", "array", "line 3: expected the numbers of rows and columns"),
        ("real", "complex", "line 1: the values are `complex`"),
        ("symmetric", "skew-symmetric", "line 1: the matrix is `skew-symmetric`"),
        ("2 2 3\n1", "2 3 3\n1", "line 3: the matrix is not square"),
        (
            "2 2 3\n1",
            "2 2 99999999999999999999\n1",
            "line 3: the header claims `99999999999999999999` entries",
        ),
        ("2 2 3\n1", "200000000 200000000 3\n1", "the limit is 100000000"),
        ("2 2 3\n1", "9000000 9000000 3\n1", "line 3: the header claims 9000000 rows but only 3"),
        ("4\n2 1 -1.5\n2 2 3", "4\n2 2 1e308\n2 2 1e308", "the entries at (2, 2) add up"),
        ("2 2 3\n1", "2 2 2\n1", "line 6: more than the 2 entries"),
        ("-1.5\n2 2 3\n", "-1.5\n", "truncated: it ends at line 5, after 2 of 3"),
        ("-1.5\n2 2 3\n", "-1.5\n2 2", "line 6: the file is truncated: expected a row"),
        ("2 1 -1.5", "3 1 -1.5", "line 5: the index `3` is not between 1 and 2"),
        ("-1.5", "-1,5", "line 5: `-1,5` is not a finite number"),
        ("-1.5", "nan", "line 5: `nan` is not a finite number"),
        ("1 1 4", "1 2 -1.5", "line 5: a `symmetric` file lists one triangle"),
    ];
    for (from, to, message) in cases {
        let error = format!("{:#}", read(PLAIN.replace(from, to).as_bytes()).unwrap_err());
        assert!(error.contains(message), "{error}");
    }
    assert!(read(std::io::repeat(0)).is_err());
}
