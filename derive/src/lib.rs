//! The derive macro for `graphc::nn::Module`.
//!
//! This crate is internal to `graphc`, which exports the macro beside the trait.

use proc_macro::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, parse_macro_input, parse_quote};

/// Lists every field of a struct, or of an enum's variant, as a part of the module.
///
/// Numbers, `bool`s and strings add nothing. Any other field must be a module, or be marked
/// `#[module(skip)]`, so that no parameter is left out by accident.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    expand(input).unwrap_or_else(|error| error.into_compile_error().into())
}

fn expand(DeriveInput { ident, mut generics, data, .. }: DeriveInput) -> syn::Result<TokenStream> {
    let variants = match &data {
        Data::Struct(data) => vec![(quote!(Self), &data.fields)],
        Data::Enum(data) => (data.variants.iter())
            .map(|syn::Variant { ident, fields, .. }| (quote!(Self::#ident), fields))
            .collect(),
        Data::Union(_) => return Err(Error::new(ident.span(), "a union cannot be a module")),
    };
    let parameters: Vec<_> = generics.type_params().map(|each| each.ident.to_string()).collect();
    let mut arms = Vec::new();
    for (path, fields) in variants {
        let (mut bindings, mut parts) = (Vec::new(), Vec::new());
        for (index, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
            if is_skipped(field)? {
                continue;
            }
            let (name, ty) = (format_ident!("field{index}", span = field.ty.span()), &field.ty);
            bindings.push(quote!(#member: ref #name));
            parts.push(quote_spanned!(ty.span()=> <#ty as ::graphc::nn::Field>::as_module(#name)));
            // A bound on a type that holds this one would be a cycle, and one on a fixed type is idle.
            let text = quote!(#ty).to_string();
            let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
            let is_recursive = words.contains(&"Self") || words.contains(&&*ident.to_string());
            if !is_recursive && parameters.iter().any(|parameter| words.contains(&&**parameter)) {
                generics
                    .make_where_clause()
                    .predicates
                    .push(parse_quote!(#ty: ::graphc::nn::Field));
            }
        }
        let count = parts.len();
        arms.push(quote! {
            #path { #(#bindings,)* .. } => {
                let parts: [::core::option::Option<&dyn ::graphc::nn::Module>; #count] = [#(#parts),*];
                parts.into_iter().flatten().collect()
            }
        });
    }
    let (own, arguments, bounds) = generics.split_for_impl();
    let implementation = quote! {
        #[automatically_derived]
        impl #own ::graphc::nn::Module for #ident #arguments #bounds {
            fn parts(&self) -> ::std::vec::Vec<&dyn ::graphc::nn::Module> {
                match *self { #(#arms)* }
            }
        }
    };
    Ok(implementation.into())
}

fn is_skipped(field: &Field) -> syn::Result<bool> {
    let mut is_skipped = false;
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|option| {
            is_skipped = option.path.is_ident("skip");
            if is_skipped { Ok(()) } else { Err(option.error("the only option is `skip`")) }
        })?;
    }
    Ok(is_skipped)
}
