//! A key-value cache, which is written in place and read only as far as it is filled.

use graphc::Model;

use super::{agree, arena, program, run};

#[test]
fn prefix_attention_is_attention_over_the_first_keys() {
    for (length, is_causal) in [(3, true), (64, false), (65, true), (150, false), (150, true)] {
        let declared = format!(
            "input n: i64[] = constant({length})
            param q: f64[2, 3, 3, 4] = normal(0, 1)
            param k: f64[2, 1, 150, 4] = normal(0, 1)
            param v: f64[2, 1, 150, 5] = normal(0, 1)
            unused = reshape(ge(arange(150), n), [150, 1])
            seen = le(arange(150), n - 1 - reshape(flip(arange(3), [0]), [3, 1]) * {})",
            u8::from(is_causal)
        );
        let [found, wanted] = [
            format!("prefix_attention(q, masked_fill(k, unused, nan), masked_fill(v, unused, nan), n, {is_causal})"),
            "scaled_dot_product_attention(q, k, v, seen)".into(),
        ]
        .map(|y| {
            let outputs = "dq, dk, dv = grad(sum(sin(y)), [q, k, v])
                output y = y\noutput dq = dq\noutput dk = dk\noutput dv = dv";
            run(Model::builder().poison(true), &program(&format!("{declared}\ny = {y}\n{outputs}"))).unwrap()
        });
        agree(&format!("{length} keys"), &found, &wanted).unwrap();
    }
}

#[test]
fn a_step_of_decoding_never_copies_its_cache() {
    let decode = program(
        "input x: f32[4, 1, 32] = normal(0, 1)
        state keys: f32[4, 4096, 32] = constant(0)
        state values: f32[4, 4096, 32] = constant(0)
        state filled: i64[] = constant(0)
        assign(keys, index_copy(keys, 1, reshape(filled, [1]), x))
        assign(values, index_copy(values, 1, reshape(filled, [1]), 2 * x))
        assign(filled, filled + 1)
        output y = prefix_attention(x, keys, values, filled)
        output twice = 2 * x",
    );
    let bytes = arena(Model::builder(), &decode);
    assert!(bytes < 4 * 4096 * 32 * 4 / 8, "{bytes}");
    let outputs = run(Model::builder(), &decode).unwrap();
    assert_eq!(outputs[0].1, outputs[1].1);
}
