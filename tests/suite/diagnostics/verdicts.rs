//! Which diagnostic is reported where. A statement that ends in `!code` must get that code, and
//! no other statement may get any. A fragment with no `step` after its last `backward` may lose gradients.

use graphc::Severity;

use super::{diagnose, source};

#[track_caller]
fn expect(eager: bool, body: &str) {
    let text = source(body).replace(" !", " #!");
    let marks = |(line, text): (u32, &str)| -> Vec<_> {
        text.split("#!").skip(1).map(|code| (line, code.trim().to_owned())).collect()
    };
    let wanted: Vec<_> = (1..).zip(text.lines()).flat_map(marks).collect();
    let mut found = diagnose("step.gir", &text, eager);
    let is_whole = body.rfind("step(") > body.rfind("backward(") || body.contains("!lost");
    found.retain(|d| is_whole || d.code() != "lost-gradient");
    let got: Vec<_> = found.iter().map(|d| (d.location().line(), d.code().to_owned())).collect();
    assert_eq!(got, wanted, "{text}\n{found:#?}");
}

#[track_caller]
fn graphc(body: &str) {
    expect(false, body);
}

#[track_caller]
fn pytorch(body: &str) {
    expect(true, body);
}

#[test]
fn passes_share_a_graph_unless_one_promises_to_be_last() {
    graphc("h = tanh(w); backward(sum(h)); backward(mean(h))");
    graphc("h = tanh(w); backward(sum(h)); backward(mean(h), retain_graph=false)");
    graphc("h = tanh(w); backward(sum(h), retain_graph=false); backward(mean(h)) !freed-graph");
    graphc(
        "h = tanh(w); g = grad(sum(h), [w], retain_graph=false); k = grad(sum(h), [w]) !freed-graph",
    );
}

#[test]
fn under_eager_every_backward_frees_and_no_grad_does() {
    pytorch("h = 2 * w; backward(sum(h)); backward(mean(h)) !freed-graph");
    pytorch("h = 2 * w; backward(sum(h), retain_graph=true); backward(mean(h))");
    pytorch("h = 2 * w; g = grad(sum(h), [w]); backward(mean(h))");
}

#[test]
fn operations_that_save_nothing_can_be_passed_twice() {
    pytorch("h = cumsum(flip(-(w + u), [0]), 1); backward(sum(h)); backward(mean(h))");
    pytorch("h = linear(x, x, select(w, 0, 0)); backward(sum(h)); backward(mean(h))");
}

#[test]
fn a_pass_with_inputs_frees_only_its_own_path() {
    let start = "h = tanh(w) + tanh(u); backward(sum(h), inputs=[w])";
    pytorch(&format!("{start}; backward(sum(h), inputs=[u])"));
    pytorch(&format!("{start}; backward(sum(h)) !freed-graph"));
}

#[test]
fn a_gradient_of_a_gradient_needs_the_forward_graph() {
    pytorch("h = tanh(w); g = grad(sum(h), [w]); backward(sum(h)); backward(sum(g)) !freed-graph");
    pytorch("h = 2 / w; g = grad(sum(h), [w]); backward(sum(g)); backward(sum(h)) !freed-graph");
}

#[test]
fn a_second_derivative_of_a_product_is_constant() {
    let twice = |y| format!("g = grad(sum({y}), [w]); k = grad(sum(g), [w]); backward(sum(k))");
    graphc(&format!("{} !constant-loss", twice("w * w")));
    graphc(&twice("w * w * w"));
    graphc(&twice("x / w"));
}

#[test]
fn history_is_followed_through_any_number_of_steps() {
    graphc("backward(sum(s * u)) !carried-history; assign(s, tanh(w))");
    graphc("backward(sum(t * u)) !carried-history; assign(t, s); assign(s, tanh(w))");
    graphc("backward(sum(t * u)); assign(t, s); assign(s, detach(tanh(w)))");
    graphc("backward(sum(detach(s) * u)); assign(s, tanh(w))");
    graphc("assign(s, tanh(w)); backward(sum(s * u))");
    graphc("backward(sum(s * u)); assign(s, tanh(w)); assign(s, x)");
}

#[test]
fn a_pass_with_targets_goes_back_only_to_reach_them() {
    graphc("backward(sum(s * u), inputs=[u]); assign(s, tanh(w))");
    graphc("backward(sum(s * u), inputs=[w]) !carried-history; assign(s, tanh(w))");
    graphc("g = grad(sum(r * r), [r]); assign(r, r - g)");
}

#[test]
fn a_loss_needs_a_history_from_the_first_step_on() {
    graphc("backward(sum(x)) !constant-loss");
    graphc("backward(sum(to(gt(w, 0), f32))) !constant-loss");
    graphc("backward(sum(s)) !carried-history !constant-loss; assign(s, w)");
    graphc("backward(sum(r))");
    graphc("backward(sum(w), inputs=[u])");
}

#[test]
fn grad_aims_only_at_what_has_a_history() {
    graphc("g = grad(sum(x * w), [x]) !no-history");
    graphc("h = detach(w); g = grad(sum(h), [h]) !no-history");
    graphc("h = requires_grad(x); a, b, c = grad(sum(h), [h, w, r], allow_unused=true)");
}

#[test]
fn a_gradient_is_stale_only_if_its_derivative_reads_the_parameter() {
    let update = "zero_grad(opt_u); backward(sum(u)); step(opt_u)";
    graphc(&format!("h = w @ u; {update}; backward(sum(h)) !stale-gradient"));
    graphc(&format!("h = w @ transpose(u, 0, 1); {update}; backward(sum(h)) !stale-gradient"));
    graphc(&format!("h = x @ u; {update}; backward(sum(h))"));
    graphc(&format!("h = w @ (u + 1); {update}; backward(sum(h))"));
    graphc(&format!("{update}; backward(sum(w @ u))"));
    graphc("h = w @ u; assign(u, x); backward(sum(h)) !stale-gradient");
}

#[test]
fn cross_entropy_saves_a_soft_target_unless_it_smooths_it() {
    pytorch("h = cross_entropy(w, u); assign(u, x); backward(h) !stale-gradient");
    pytorch("h = cross_entropy(w, u, label_smoothing=0.1); assign(u, x); backward(h)");
    pytorch("h = cross_entropy(w, u); assign(w, x); backward(h)");
}

#[test]
fn a_step_with_an_empty_accumulator_makes_nothing_stale() {
    graphc("h = w @ u; zero_grad(opt_u); step(opt_u) !no-gradient; backward(sum(h))");
}

#[test]
fn pytorch_checks_even_the_saved_tensors_that_it_does_not_need() {
    let start = "h = w @ u; assign(u, x); backward(sum(h), inputs=[u])";
    graphc(start);
    pytorch(&format!("{start} !stale-gradient"));
}

#[test]
fn a_stale_gradient_is_an_error_only_where_pytorch_would_stop() {
    let severity = |body, eager| diagnose("step.gir", &source(body), eager)[0].severity();
    let saved_first = "h = w @ u; assign(u, x); backward(sum(h))";
    assert_eq!(severity(saved_first, false), Severity::Warning);
    assert_eq!(severity(saved_first, true), Severity::Error);
    assert_eq!(severity("old = u; assign(u, x); backward(sum(w @ old))", true), Severity::Warning);
}

#[test]
fn accumulators_last_from_one_step_to_the_next() {
    graphc("step(opt_w); zero_grad(opt_w); backward(sum(w))");
    graphc("zero_grad(opt_w); step(opt_w) !no-gradient; backward(sum(w))");
    graphc("backward(sum(w)); step(opt_w) !never-zeroed");
    graphc("backward(sum(w)); step(opt_w); zero_grad([w])");
    graphc("set_grad(w, x); step(opt_w)");
}

#[test]
fn an_unread_bias_is_a_mistake_only_if_its_layer_is_unused() {
    let layer =
        "param fc.weight: f32[4, 4]; param fc.bias: f32[4]; optim opt = sgd([fc.weight, fc.bias])";
    let train = |loss| format!("{layer}; zero_grad(opt); backward(sum({loss})); step(opt)");
    graphc(&train("linear(x, fc.weight)"));
    graphc(&format!("{} !no-gradient", train("linear(x, fc.weight, detach(fc.bias))")));
    graphc(&format!("{} !no-gradient", train("w")));
}

#[test]
fn only_the_outermost_terms_of_a_loss_must_train() {
    graphc("backward(sum(w) - 0.5 * sum(detach(u))) !detached-loss");
    graphc("backward(-(sum(w) + sum(detach(u))) / 2) !detached-loss");
    graphc("backward(sum(w - detach(u)))");
    graphc("backward(sum(w) + sum(x))");
    graphc("backward(sum(w) + sum(u), inputs=[w])");
}

#[test]
fn gradients_mix_when_one_belongs_to_another_optimizer() {
    let (own, other) = ("backward(sum(w))", "backward(sum(w * u))");
    graphc(&format!(
        "zero_grad(opt_w); {own}; step(opt_w); zero_grad(opt_u); {other}; step(opt_u)"
    ));
    graphc(&format!(
        "{own}; step(opt_w) !mixed-gradients; zero_grad(opt_w); {other}; step(opt_u); zero_grad(opt_u)"
    ));
    graphc(&format!(
        "zero_grad([w]); {own}; zero_grad([u]); {other}; step(opt_w) !mixed-gradients; step(opt_u)"
    ));
    graphc(&format!(
        "zero_grad(opt_w); zero_grad(opt_u); {own}; {other}; step(opt_w); step(opt_u)"
    ));
    graphc(&format!("zero_grad(opt_w); {own}; {own}; {own}; step(opt_w)"));
}

#[test]
fn clipping_counts_only_between_a_backward_and_its_use() {
    graphc("zero_grad(opt_w); backward(sum(w)); clip_grad_norm([w], 1); step(opt_w)");
    graphc("step(opt_w); zero_grad(opt_w); backward(sum(w)); clip_grad_norm([w], 1)");
    graphc("zero_grad(opt_w); clip_grad_norm([w], 1) !late-clip; backward(sum(w)); step(opt_w)");
    graphc("zero_grad(opt_w); backward(sum(w)); step(opt_w); clip_grad_value([w], 1) !late-clip");
    graphc("zero_grad(opt_w); backward(sum(w)); step(opt_w); output n = clip_grad_norm([w], inf)");
    graphc("zero_grad([w]); backward(sum(w)); clip_grad_norm([w], 1); assign(w, w - grad_of(w))");
}

#[test]
fn a_history_leaks_only_if_it_grows_and_no_gradient_uses_it() {
    graphc("assign(s, s + w)");
    pytorch("assign(s, s + w) !leaked-history");
    pytorch("assign(s, s + x); assign(t, tanh(w))");
    pytorch("assign(s, s + w); backward(sum(s)) !carried-history");
}

#[test]
fn a_comment_allows_a_warning_at_its_own_line_only() {
    graphc("backward(sum(w * u)); step(opt_w) # allow(never-zeroed); step(opt_u) !never-zeroed");
    graphc("backward(sum(w)); step(opt_w) # allow(late-clip) !never-zeroed");
    pytorch("h = w @ u; assign(u, x); backward(sum(h)) # allow(stale-gradient) !stale-gradient");
}

#[test]
fn a_gradient_is_lost_unless_something_applies_or_reads_part_of_it() {
    graphc("backward(sum(w)) !lost-gradient");
    graphc("zero_grad(opt_w); backward(sum(w)); step(opt_w); backward(mean(w)) !lost-gradient");
    let whole =
        |body: &str| graphc(&format!("{body}; zero_grad(opt_u); backward(sum(u)); step(opt_u)"));
    whole("backward(sum(w)); step(opt_w); zero_grad(opt_w); backward(mean(w))");
    graphc("zero_grad(opt_w); backward(sum(w * u)); step(opt_w)");
    whole("backward(sum(w)); output g = grad_of(w)");
    graphc("backward(sum(w)); zero_grad(opt_w); step(opt_w) !no-gradient");
}

#[test]
fn a_target_is_unused_unless_a_gradient_flows_to_it() {
    graphc("g = grad(sum(tanh(r)), [narrow(r, 1, 0, 1)]) !unused-target");
    graphc("g = grad(sum(detach(r) * w), [r]) !unused-target");
    graphc("a, b = grad(sum(tanh(r)), [r, w]) !unused-target");
    graphc("a, b = grad(sum(tanh(r)), [r, w], allow_unused=true)");
    graphc("g = grad(sum(r @ w), [r]); h = grad(sum(g), [r]) !unused-target");
}

#[test]
fn a_derivative_is_zero_only_if_every_way_is_flat() {
    let second = |f: &str| format!("g = grad(sum(({f}) @ w), [r]); h = grad(sum(g), [r])");
    for flat in ["relu(r)", "leaky_relu(r)", "abs(r)", "clamp(r, 0, 1)", "maximum(r, x)"] {
        graphc(&format!("{} !zero-derivative", second(flat)));
    }
    for curved in ["tanh(r)", "square(relu(r))", "relu(tanh(r))", "relu(r) * r", "elu(r)"] {
        graphc(&second(curved));
    }
    graphc("g = grad(sum(floor(r) * w), [r]) !zero-derivative");
    graphc("g = grad(sum(floor(r) + r), [r])");
    graphc("g = grad(sum(relu(r + u) @ w), [r]); a, b = grad(sum(square(g)), [w, u])");
}

#[test]
fn a_column_must_not_meet_an_unrelated_row() {
    let with = |loss: &str| format!("p = sum(x @ w, 1, true); y = sum(x, 1); {loss}");
    graphc(&with("l = mse_loss(p, y) !loss-broadcast; backward(l)"));
    graphc(&with("l = l1_loss(y, p) !loss-broadcast; backward(l)"));
    graphc(&with("d = p - y !loss-broadcast; backward(mean(abs(d) * 2))"));
    graphc(&with("backward(mse_loss(squeeze(p, 1), y))"));
    graphc(&with("backward(mean(square(p - squeeze(p, 1))))"));
    graphc(&with("backward(mean(amin(square(p - y), 1)))"));
    graphc(&with("backward(mean(square(unsqueeze(sum(w, 1), 1) - y)))"));
    graphc(&with("output unused = mse_loss(p, y)"));
}

#[test]
fn probabilities_must_not_go_where_logits_are_due() {
    let with = |loss: &str| format!("y = argmax(x, 1); l = {loss}; backward(l)");
    graphc(&with("cross_entropy(reshape(softmax(w, 1), [4, 4]), y) !double-softmax"));
    graphc(&with("nll_loss(log_softmax(softmax(w, 1), 1), y) !double-softmax"));
    graphc(&with("binary_cross_entropy_with_logits(sigmoid(w), x) !double-softmax"));
    graphc(&with("cross_entropy(log_softmax(w, 1), y)"));
    graphc(&with("cross_entropy(softmax(w, 1) @ u, y)"));
    graphc(&with("cross_entropy(w, softmax(u, 1))"));
}

#[test]
fn a_target_must_not_be_updated_from_itself() {
    graphc("assign(w, lerp(w, w, 0.01)) !shared-target");
    graphc("a = w; assign(w, 0.99 * a + 0.01 * w) !shared-target");
    graphc("assign(w, w) !shared-target");
    graphc("assign(w, lerp(w, u, 0.01))");
    graphc("assign(w, w - 0.01 * w); assign(u, 0.99 * u)");
    graphc("assign(w, w + -0.01 * w); assign(u, sub(u, u, alpha=0.01))");
    graphc(
        "old = w; zero_grad(opt_w); backward(sum(w)); step(opt_w); assign(w, lerp(old, w, 0.5))",
    );
    graphc("assign(w, 0.5 * (w + transpose(w, 0, 1)))");
}

#[test]
fn a_clipped_gradient_may_be_edited_before_the_step() {
    let clipped = "zero_grad(opt_w); backward(sum(w)); clip_grad_norm([w], 1)";
    graphc(&format!("{clipped}; set_grad(w, grad_of(w) + x); step(opt_w)"));
    graphc(&format!("{clipped} !late-clip; set_grad(w, x); step(opt_w)"));
}
