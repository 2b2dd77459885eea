//! The operations that pick a few elements from a long axis without going through all of it.

use graphc::{DType, Data, Program};

use super::{assert_close, builder};

/// The outputs of a step's first run.
fn outputs(text: &str) -> Vec<Data> {
    let mut model = builder().seed(5);
    let step = model.load(&Program::parse("step.gir", format!("graphc 1\n{text}")).unwrap());
    let mut model = model.build().unwrap();
    model.run(step, ()).unwrap().iter().map(|(_, view)| view.to_data()).collect()
}

#[test]
fn topk_of_a_long_axis_is_the_start_of_its_sorted_order() {
    // Ties everywhere, and rows of few, mostly and only NaN or infinity.
    let floats = "input u: f32[6, 1013] = uniform(0, 1)
        input v: f32[6, 1013] = randint(-40, 40)
        input nans: f32[6, 1] = values([0, 0.002, 0.999, 1, 0.5, 0])
        input infinities: f32[6, 1] = values([0, 0.004, 0, 0, 1, 0.999])
        x = where(lt(u, nans), nan, where(lt(u, infinities), where(lt(v, 39), inf, -inf), v))";
    let integers = "input v: i64[2, 500, 3] = randint(-2, 3)
        x = where(eq(v, 0), v, where(lt(v, 0), full([], -9223372036854775807, dtype=i64) - 1, 9223372036854775807))";
    for (x, k) in [(floats, 1), (floats, 3), (floats, 40), (integers, 2)] {
        let compare = |largest| {
            format!(
                "values, found = topk(x, {k}, 1, {largest})\noutput found_{largest} = found
                output sorted_{largest} = narrow(argsort(x, 1, {largest}), 1, 0, {k})"
            )
        };
        let all = outputs(&format!("{x}\n{}\n{}", compare(true), compare(false)));
        assert_eq!((&all[0], &all[2]), (&all[1], &all[3]), "k = {k}");
    }
}

#[test]
fn multinomial_draws_what_the_first_release_drew() {
    let all = outputs(
        "input w: f32[3, 777] = randint(-3, 4)
        output repeated = sum(multinomial(relu(w), 500, true) * arange(500))
        output distinct = sum(multinomial(relu(w), 9, false) * arange(9))
        output only = sum(multinomial(ones([1]), 4, true))",
    );
    assert_eq!(
        Vec::from_iter(all.iter().map(|sum| sum.view().scalar::<i64>())),
        [140240116, 38439, 0]
    );
}

#[test]
fn nll_loss_of_stored_values_equals_that_of_computed_ones() {
    let losses = |x| {
        outputs(&format!(
            "param x: f32[5, 7, 2] = normal(0, 1)
            input y: i64[5, 2] = randint(-1, 7)
            input w: f32[7] = uniform(1, 2)
            loss = nll_loss({x}, y, w, ignore_index=-1)
            output loss = loss
            output each = nll_loss({x}, y, ignore_index=-1, reduction='none')
            output slope = grad(loss, [x])
            output ignored = sum(eq(y, -1))"
        ))
    };
    let (stored, computed) = (losses("x"), losses("x * 2 - x"));
    stored.iter().zip(&computed).for_each(|(stored, computed)| assert_close(stored, computed));
    assert!(stored[3].view().dtype() == DType::I64 && stored[3].view().scalar::<i64>() > 0);
}
