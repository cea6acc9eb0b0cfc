// Hello is a program for Build to compile.
package main

func main() { println("hello") }
