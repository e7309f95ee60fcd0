task: capitals
dataset_path: json
dataset_kwargs: {data_files: {test: capitals.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: "The capital of Egypt is Cairo.\nThe capital of {{country}} is"
doc_to_target: "{{capital}}"
generation_kwargs: {until: ["\n"], max_gen_toks: 4, temperature: 0}
filter_list:
  - name: first-name
    filter: [{function: regex, regex_pattern: '([A-Z][a-z]+)'}, {function: take_first}]
  - name: whole
    filter: [{function: take_first}]
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
