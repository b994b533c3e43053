// For the JavaScript that ships. `nox -s lint` runs it from the project's root.
import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" } },
  { files: ["agyproxy/hosts/**"], languageOptions: { globals: globals.node } },
  { files: ["agyproxy/recording/**"], languageOptions: { globals: globals.browser } },
];
