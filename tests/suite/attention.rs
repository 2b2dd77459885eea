//! Attention at lengths where it is cut into bands and tiles.

use graphc::{Model, Program};

#[test]
fn long_causal_attention_equals_its_formula_with_its_gradients() {
    for (heads, queries, keys) in [(2, 150, 170), (2, 170, 150), (1, 129, 129), (6, 1100, 1100)] {
        let text = format!(
            "graphc 1
            input q: f64[2, {heads}, {queries}, 4] requires_grad = normal(0, 1)
            input k: f64[2, {heads}, {keys}, 4] requires_grad = normal(0, 1)
            input v: f64[2, {heads}, {keys}, 3] requires_grad = normal(0, 1)
            hidden = gt(triu(ones([{queries}, {keys}]), 1), 0)
            wanted = softmax(masked_fill(q @ transpose(k, 2, 3) / 2, hidden, -inf), 3) @ v
            found = scaled_dot_product_attention(q, k, v, is_causal=true)
            a, b, c = grad(sum(sin(wanted)), [q, k, v])
            x, y, z = grad(sum(sin(found)), [q, k, v])
            output error = amax(abs(cat([flatten(found - wanted), flatten(x - a), flatten(y - b), flatten(z - c)])))"
        );
        let mut model = Model::builder().threads(2);
        let step = model.load(&Program::parse("attention.gir", text).unwrap());
        let mut model = model.build().unwrap();
        let error: f64 = model.run(step, ()).unwrap().get("error").unwrap().scalar();
        assert!(error < 1e-11, "{queries} x {keys}: {error}");
    }
}
