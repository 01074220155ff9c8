package coracle

// An Object is an object or a list of any kind, as encoding/json decodes it. Use it where you have no Go type.
//
// Its methods return the zero value for a field that is missing or of another type, so a condition needs no checks.
type Object map[string]any

// Field returns the value at a path of field names, such as "status", "phase".
func (o Object) Field(path ...string) any {
	var value any = o
	for _, name := range path {
		switch fields := value.(type) {
		case Object:
			value = fields[name]
		case map[string]any:
			value = fields[name]
		default:
			return nil
		}
	}
	return value
}

// Text returns the string at a path.
func (o Object) Text(path ...string) string {
	text, _ := o.Field(path...).(string)
	return text
}

// Int returns the integer at a path.
func (o Object) Int(path ...string) int {
	number, _ := o.Field(path...).(float64)
	return int(number)
}

// Objects returns the objects in the array at a path, such as "items" or "spec", "containers".
func (o Object) Objects(path ...string) []Object {
	values, _ := o.Field(path...).([]any)
	var objects []Object
	for _, value := range values {
		if fields, ok := value.(map[string]any); ok {
			objects = append(objects, fields)
		}
	}
	return objects
}

// Condition returns the status of the condition of this type: "True", "False", "Unknown", or "" if there is none.
func (o Object) Condition(conditionType string) string {
	for _, condition := range o.Objects("status", "conditions") {
		if condition.Text("type") == conditionType {
			return condition.Text("status")
		}
	}
	return ""
}
