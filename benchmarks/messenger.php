<?php
// Symfony Messenger on its Doctrine transport, from Debian's packages: php messenger.php URL JOBS

foreach (['Doctrine/DBAL', 'Symfony/Component/EventDispatcher', 'Symfony/Component/Messenger',
    'Symfony/Component/Messenger/Bridge/Doctrine'] as $package) {
    require "$package/autoload.php";
}

use Symfony\Component\EventDispatcher\EventDispatcher;
use Symfony\Component\Messenger\Bridge\Doctrine\Transport\{Connection, DoctrineTransport};
use Symfony\Component\Messenger\EventListener\StopWorkerOnMessageLimitListener;
use Symfony\Component\Messenger\Handler\HandlersLocator;
use Symfony\Component\Messenger\Middleware\HandleMessageMiddleware;
use Symfony\Component\Messenger\Transport\Serialization\PhpSerializer;
use Symfony\Component\Messenger\{Envelope, MessageBus, Worker};

final class Nothing
{
    public function __construct(public int $number) {}
}

[, $url, $jobs] = $argv;
$database = Doctrine\DBAL\DriverManager::getConnection(['url' => $url]);
if (str_starts_with($url, 'sqlite')) {
    $database->executeQuery('PRAGMA journal_mode = WAL')->fetchOne();
}
$queue = new Connection(Connection::buildConfiguration('doctrine://default'), $database);
$queue->setup();
$transport = new DoctrineTransport($queue, new PhpSerializer());

$began = hrtime(true);
foreach (range(1, $jobs) as $number) {
    $transport->send(new Envelope(new Nothing($number)));
}
$sends = $jobs * 1e9 / (hrtime(true) - $began);

$times = [];
$handler = function () use (&$times) { $times[] = hrtime(true); };
$handling = new HandleMessageMiddleware(new HandlersLocator([Nothing::class => [$handler]]));
$dispatcher = new EventDispatcher();
$dispatcher->addSubscriber(new StopWorkerOnMessageLimitListener((int) $jobs));
(new Worker([$transport], new MessageBus([$handling]), $dispatcher))->run();

echo json_encode(['sends' => $sends, 'jobs' => ($jobs - 1) * 1e9 / (end($times) - $times[0])]);
