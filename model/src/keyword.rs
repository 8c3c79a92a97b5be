/// Declares an enum whose variants are written in snake case in job files, JSON, SQL and flags.
///
/// `enum Name as "Component"` sets the name of its schema in the OpenAPI document.
#[macro_export]
macro_rules! keywords {
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $name:ident $(as $schema_name:literal)? { $($variants:tt)+ }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(::serde::Serialize, ::serde::Deserialize)]
        #[derive(::strum::Display, ::strum::EnumString, ::strum::IntoStaticStr)]
        #[derive(::strum::VariantArray, ::strum::VariantNames)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case", ascii_case_insensitive)]
        #[strum(parse_err_ty = String, parse_err_fn = Self::describe_parse_error)]
        $visibility enum $name { $($variants)+ }

        impl $name {
            pub const ALL: &[Self] = <Self as ::strum::VariantArray>::VARIANTS;
            pub const KEYWORDS: &[&str] = <Self as ::strum::VariantNames>::VARIANTS;

            pub fn as_str(self) -> &'static str {
                self.into()
            }

            fn describe_parse_error(text: &str) -> String {
                format!("{} is not one of {}", $crate::text::quote_value(text), Self::KEYWORDS.join(", "))
            }
        }

        // The derived schema would be a `oneOf`, for which client generators emit no enum.
        impl ::schemars::JsonSchema for $name {
            fn schema_name() -> ::std::borrow::Cow<'static, str> {
                [$($schema_name,)? stringify!($name)][0].into()
            }

            fn json_schema(_: &mut ::schemars::SchemaGenerator) -> ::schemars::Schema {
                ::schemars::json_schema!({ "type": "string", "enum": Self::KEYWORDS })
            }
        }
    };
}
