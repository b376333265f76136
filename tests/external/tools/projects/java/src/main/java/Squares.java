public class Squares {
    static int square(int number) {
        return number * number;
    }

    public static void main(String[] arguments) throws Exception {
        java.io.File.createTempFile("squares", null).deleteOnExit();
        System.out.println(square(12));
    }
}
