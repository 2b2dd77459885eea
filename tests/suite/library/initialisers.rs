//! The initialisers that depend on a variable's shape.

use graphc::ndarray::Array2;
use graphc::{DType, Init, Param, Program};

use super::{assert_mentions, builder};

/// With the axes after the first as one.
fn draw(name: &str, shape: &[usize], init: Init) -> Array2<f64> {
    let param = Param::new(name, shape, init).with_dtype(DType::F64);
    let drawn = builder().build().unwrap().get(&param).unwrap().to_array::<f64>();
    drawn.into_shape_with_order((shape[0], shape[1..].iter().product::<usize>())).unwrap()
}

#[test]
fn an_orthogonal_matrix_has_orthogonal_rows_or_columns() {
    for shape in [&[40, 40][..], &[5, 3, 3, 3], &[70, 19], &[1, 1], &[0, 4]] {
        let matrix = draw("w", shape, Init::orthogonal(2.0));
        let wide = if matrix.nrows() <= matrix.ncols() { matrix.view() } else { matrix.t() };
        let error = wide.dot(&wide.t()) - 4.0 * Array2::<f64>::eye(wide.nrows());
        assert!(error.iter().all(|error| error.abs() < 1e-11), "{shape:?}");
    }
    // Were the signs not random, the corner of every matrix would have the same one.
    let corners =
        (0..40).map(|index| draw(&format!("w{index}"), &[3, 3], Init::orthogonal(1.0))[[0, 0]]);
    assert!((8..=32).contains(&corners.filter(|&corner| corner > 0.0).count()));
}

#[test]
fn xavier_draws_have_pytorchs_spread() {
    let variance = 9.0 * 2.0 / ((30.0 + 60.0) * 25.0_f64);
    let [uniform, normal] = [Init::xavier_uniform, Init::xavier_normal]
        .map(|init| draw("w", &[60, 30, 5, 5], init(3.0)));
    for drawn in [&uniform, &normal] {
        assert!((drawn.pow2().mean().unwrap() / variance - 1.0).abs() < 0.03);
    }
    let is_bounded = |drawn: &Array2<f64>| drawn.iter().all(|x| x.abs() <= (3.0 * variance).sqrt());
    assert!(is_bounded(&uniform) && !is_bounded(&normal));
}

#[test]
fn text_has_them_too_and_refuses_what_they_cannot_fill() {
    let parse = |declared: &str| Program::parse("w.gir", format!("graphc 1\nstate w: {declared}"));
    for name in ["orthogonal", "xavier_uniform", "xavier_normal"] {
        let printed = parse(&format!("f32[2, 2] = {name}()")).unwrap().to_string();
        assert_mentions(printed, &[&format!("= {name}(1.0)")]);
        assert_mentions(parse(&format!("f32[2] = {name}()")).unwrap_err(), &["two or more axes"]);
        assert_mentions(parse(&format!("i64[2, 2] = {name}()")).unwrap_err(), &["fractions"]);
        assert_mentions(parse(&format!("f32[2, 2] = {name}(gain=nan)")).unwrap_err(), &["gain"]);
    }
    assert_mentions(parse("f32[9000, 9000] = orthogonal()").unwrap_err(), &["too large"]);
}

#[test]
fn a_seed_gives_the_first_releases_values_on_any_number_of_threads() {
    let text = "graphc 1
        state a: f32[200001] = normal(0.5, 0.02)
        state b: f32[200001] = uniform(-0.3, 0.1)
        state c: f64[70001] = normal(0, 1)
        state d: i64[70001] = randint(-5, 50000)";
    for threads in [1, 3] {
        let mut model = builder().seed(11).threads(threads);
        model.load(&Program::parse("drawn.gir", text).unwrap());
        let mut model = model.build().unwrap();
        let digests = ["a", "b", "c", "d"].map(|name| {
            let numbers = model.get(name).unwrap().to_array::<f64>();
            let mix = |digest: u64, number: &f64| {
                digest.rotate_left(7).wrapping_mul(31) ^ number.to_bits()
            };
            numbers.iter().fold(0, mix)
        });
        assert_eq!(
            digests,
            [0x56b1df07e401f13a, 0xf424aedb0271862f, 0xe16c32d5279510e3, 0xc00f3cb1d89644cb]
        );
    }
}
