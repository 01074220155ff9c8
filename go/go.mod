module coracle

go 1.21
