"""Go templates in each style that Ollama's models have."""

# It takes one question and its answer at a time.
LEGACY = (
    "[INST] {{ if .System }}<<SYS>>{{ .System }}<</SYS>>\n\n{{ end }}"
    "{{ .Prompt }} [/INST] {{ .Response }} [DONE]\n"
)
WITHOUT_RESPONSE = "{{ with .System }}{{ . }}\n\n{{ end }}### Task:\n{{ .Prompt }}\n\n### Reply:\n"
IN_WORDS = "{{ range .Messages }}{{ .Role }}: {{ .Content }}\n\n{{ end }}assistant:"
INSTRUCTING = (
    "<|im_start|>system\nAnswer in rhyme, and never name a city.<|im_end|>\n"
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)
FILLING = (
    "{{ if .Suffix }}<PRE> {{ .Prompt }} <SUF>{{ .Suffix }} <MID>{{ else }}{{ .Prompt }}{{ end }}"
)
# It has tools and thoughts, and leaves the assistant's last turn open.
AGENT = """
{{- $question := -1 }}
{{- range $at, $m := .Messages }}{{ if eq $m.Role "user" }}{{ $question = $at }}{{ end }}{{ end }}
{{- if or .System .Tools }}<|im_start|>system
{{ .System }}
{{- range .Tools }}
Tool: {{ json . }}
{{- end }}<|im_end|>
{{ end }}
{{- range $at, $_ := .Messages }}
{{- $last := eq (len (slice $.Messages $at)) 1 }}
{{- if eq .Role "system" }}{{ continue }}
{{- else if eq .Role "tool" }}<|im_start|>user
<result>{{ .Content }}</result><|im_end|>
{{ else if eq .Role "user" }}<|im_start|>user
{{ .Content }}{{ if and $.IsThinkSet (not $.Think) }} /no_think{{ end }}<|im_end|>
{{ else }}<|im_start|>assistant
{{ if and .Thinking (gt $at $question) }}<ponder>{{ .Thinking }}</ponder>{{ end }}
{{- .Content }}
{{- range .ToolCalls -}}
<act>{"tool": "{{ .Function.Name }}", "with": {{ .Function.Arguments }}}</act>
{{- end }}
{{- if not $last }}<|im_end|>
{{ end }}
{{- end }}
{{- if and $last (ne .Role "assistant") }}<|im_start|>assistant
{{ end }}
{{- end }}"""
# It uses the rest of the language, and prints each kind of value.
THOROUGH = """
{{- /* a comment */ -}}
{{ .Tools }} {{ json .Tools }} {{ .Missing }} {{ len .System }} {{ print 1 2 "a" 3 true }}
{{ range .Tools }}{{ .Function }} {{ .Function.Parameters }} {{ json .Function }}
{{ range $name, $p := .Function.Parameters.Properties }}
{{- printf "%s: %s %q %v" $name ($p | toTypeScriptType) $p.Description $p.Enum }} {{ $p.Type }};
{{- else }}none{{ end }}
{{ end }}
{{- range $at, $m := .Messages }}{{ if ge $at 5 }}{{ break }}{{ end }}
{{ (index $.Messages $at).Role }}={{ or .Content `empty\\n` | printf "%s|" }}
{{- with .ToolCalls }}{{ (index . 0).Function.Arguments }}
{{- range $key, $value := (index . 0).Function.Arguments }} {{ $key }}={{ $value }}{{ end }}
{{- else with .ToolName }} from {{ . }}{{ end }}
{{- end }}{{ "\\t\\u00e9" }}{{ if eq "b" "a" "b" }} {{ currentDate | len }}{{ end }}"""
