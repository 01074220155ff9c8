{{/* Each takes a list: the root context, and the name of a part. */}}

{{- define "shop.labels" -}}
{app: {{ last . }}, release: {{ (first .).Release.Name | quote }}}
{{- end }}

{{- define "shop.container" -}}
name: {{ last . }}
image: registry.example.com/{{ last . }}:{{ (first .).Values.tag }}
{{- end }}
